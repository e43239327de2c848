#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/EmptyTensor.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/library.h>

#include <cmath>
#include <cstdlib>

#include "ops/common/checks.h"
#include "ops/common/cuda_glue.h"
#include "ops/linear/cublaslt.h"
#include "ops/linear/op.h"
#include "ops/linear/split/product.h"
#include "ops/softmax/cuda.h"

namespace fuseserve::ops {
namespace {

enum class Path : uint8_t { kFastest, kSplit, kLibrary };

// Read on every call, so that one test process can try each path.
Path RequestedPath() {
  const char* const setting = std::getenv("FUSESERVE_LINEAR_PATH");
  const std::string_view name = setting != nullptr ? setting : "";
  if (name == "split") return Path::kSplit;
  if (name == "cublaslt") return Path::kLibrary;
  TORCH_CHECK(
      name.empty() || name == "auto",
      "fuseserve: expected FUSESERVE_LINEAR_PATH to be auto, split or cublaslt, but it is '", name,
      "'");
  return Path::kFastest;
}

// Scratch memory for kernels on the current stream. It may be dropped once they are launched.
c10::DataPtr Scratch(size_t bytes) {
  return c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
}

// A [length, depth] matrix with one dimension contiguous, copied only if it has neither.
class Matrix {
 public:
  explicit Matrix(const at::Tensor& tensor)
      : tensor_(tensor.dim() == 2 || tensor.is_contiguous()
                    ? tensor
                    : tensor.reshape({-1, tensor.size(-1)})),
        operand_{.data = nullptr, .depth_is_contiguous = true, .stride = tensor.size(-1)} {
    if (!tensor_.is_contiguous()) {
      if (tensor_.stride(1) == 1 && tensor_.stride(0) >= tensor_.size(1)) {
        operand_.stride = tensor_.stride(0);
      } else if (tensor_.stride(0) == 1 && tensor_.stride(1) >= tensor_.size(0)) {
        operand_.depth_is_contiguous = false;
        operand_.stride = tensor_.stride(1);
      } else {
        tensor_ = tensor_.contiguous();
      }
    }
    operand_.data = tensor_.const_data_ptr();
  }

  [[nodiscard]] const LibraryOperand& Operand() const { return operand_; }
  [[nodiscard]] Rows AsRows() const {
    return {static_cast<const float*>(operand_.data), operand_.stride};
  }
  [[nodiscard]] bool IsStreamable() const {
    return operand_.depth_is_contiguous && CanStream(AsRows(), tensor_.size(-1));
  }
  [[nodiscard]] double MicrosecondsToTranspose() const {
    constexpr double kValuesPerMicrosecond = 1e5;
    return operand_.depth_is_contiguous
               ? 0
               : 3 + static_cast<double>(tensor_.numel()) / kValuesPerMicrosecond;
  }
  void MakeDepthContiguous() {
    if (!operand_.depth_is_contiguous) *this = Matrix(tensor_.contiguous());
  }

 private:
  at::Tensor tensor_;
  LibraryOperand operand_;
};

// One call's product, with checked arguments that suit the kernels.
class Product {
 public:
  static bool Suits(const at::Tensor& x, const at::Tensor& weight) {
    return KernelType(x) && x.numel() > 0 && weight.numel() > 0;
  }

  Product(const at::Tensor& x, const at::Tensor& weight, const OptionalTensor& bias)
      : guard_(x.device()),
        input_(x),
        stock_weight_(weight),
        type_(*KernelType(x)),
        shape_{.rows = x.numel() / x.size(-1), .features = weight.size(0), .depth = weight.size(1)},
        x_(x),
        weight_(weight) {
    if (!bias) return;
    if (bias->numel() == shape_.features &&
        (bias->dim() == 0 || bias->size(-1) == shape_.features)) {
      bias_ = bias->contiguous();
    } else {
      broadcast_bias_ = *bias;
    }
  }

  // A contiguous activation(product) + residual. The residual is contiguous too, and has the
  // product's shape and type.
  at::Tensor Compute(Activation activation = Activation::kNone, const at::Tensor& residual = {}) {
    at::Tensor out = Empty(shape_.features);
    const void* addend = residual.defined() ? residual.const_data_ptr() : nullptr;
    const bool fuse_tail = !broadcast_bias_.defined() && IsAligned(addend, 8);
    if (const std::optional<SplitPlan> plan = Plan(/*may_stream_x=*/true)) {
      RunSplit(*plan, StoreEpilogue{out.mutable_data_ptr<float>(),
                                    fuse_tail ? activation : Activation::kNone,
                                    static_cast<const float*>(fuse_tail ? addend : nullptr)});
      if (fuse_tail) return out;
    } else {
      RunLibrary(out);
    }
    if (broadcast_bias_.defined()) out.add_(broadcast_bias_);
    if (activation != Activation::kNone || addend != nullptr) {
      C10_CUDA_CHECK(LaunchActivationTail(type_, out.mutable_data_ptr(), addend, out.numel(),
                                          activation, CurrentStream()));
    }
    return out;
  }

  at::Tensor ComputeLogsumexpMish(const LogsumexpMish& tail) {
    at::Tensor out = Empty(1);
    const std::optional<SplitPlan> plan =
        broadcast_bias_.defined() ? std::nullopt : Plan(/*may_stream_x=*/false);
    if (!plan) {
      const at::Tensor y = Compute();
      C10_CUDA_CHECK(LaunchLogsumexpMish(type_, y.const_data_ptr(), out.mutable_data_ptr(),
                                         shape_.rows, shape_.features, tail, CurrentStream()));
      return out;
    }
    const int64_t width = LogsumexpEpilogue::PartialsPerRow(shape_.features);
    const c10::DataPtr partials =
        Scratch(shape_.rows * width * LogsumexpEpilogue::kBytesPerPartial);
    RunSplit(*plan, LogsumexpEpilogue{partials.get(), tail});
    C10_CUDA_CHECK(LaunchLogsumexpMishOfPartials(partials.get(), out.mutable_data_ptr<float>(),
                                                 shape_.rows, width, CurrentStream()));
    return out;
  }

 private:
  [[nodiscard]] at::Tensor Empty(int64_t width) const {
    at::DimVector sizes(input_.sizes());
    sizes.back() = width;
    return at::detail::empty_cuda(sizes, input_.options());
  }

  [[nodiscard]] const void* Bias() const {
    return bias_.defined() ? bias_.const_data_ptr() : nullptr;
  }

  // Empty where the library should run.
  std::optional<SplitPlan> Plan(bool may_stream_x) {
    const Path path = RequestedPath();
    const Gpu& gpu = CurrentGpu();
    if (type_ != DType::kFloat32 || path == Path::kLibrary || !gpu.has_wgmma ||
        !FitsSplitKernel(shape_)) {
      return std::nullopt;
    }
    const Streamable streamable{.x = may_stream_x && x_.IsStreamable(),
                                .weight = weight_.IsStreamable()};
    if (!streamable.x && !streamable.weight) return std::nullopt;
    const SplitPlan plan = PlanSplit(shape_, streamable, gpu);
    const double time = EstimateSplitMicroseconds(shape_, plan) + x_.MicrosecondsToTranspose() +
                        weight_.MicrosecondsToTranspose();
    if (path == Path::kFastest && time >= EstimateLibraryMicroseconds(shape_)) return std::nullopt;
    return plan;
  }

  template <typename Epilogue>
  void RunSplit(const SplitPlan& plan, const Epilogue& epilogue) {
    x_.MakeDepthContiguous();
    weight_.MakeDepthContiguous();
    const c10::DataPtr workspace = Scratch(SplitWorkspace::For(plan).bytes);
    const SplitProduct product{.shape = shape_,
                               .plan = plan,
                               .x = x_.AsRows(),
                               .weight = weight_.AsRows(),
                               .bias = static_cast<const float*>(Bias()),
                               .workspace = workspace.get()};
    C10_CUDA_CHECK(LaunchSplitProduct(product, epilogue, CurrentStream()));
  }

  void RunLibrary(const at::Tensor& out) const {
    const LibraryProduct product{.type = type_,
                                 .shape = shape_,
                                 .x = x_.Operand(),
                                 .weight = weight_.Operand(),
                                 .bias = Bias(),
                                 .out = out.mutable_data_ptr()};
    auto* const handle = at::cuda::getCurrentCUDABlasLtHandle();
    const auto algorithm = FindLibraryAlgorithm(handle, out.get_device(), product);
    if (!algorithm) {
      out.copy_(StockProduct("linear", input_, stock_weight_,
                             bias_.defined() ? OptionalTensor(bias_) : std::nullopt));
      return;
    }
    const c10::DataPtr workspace = Scratch(algorithm->workspaceSize);
    LaunchLibraryProduct(handle, product, *algorithm, workspace.get(), CurrentStream());
  }

  c10::cuda::CUDAGuard guard_;
  const at::Tensor& input_;
  const at::Tensor& stock_weight_;
  DType type_;
  ProductShape shape_;
  Matrix x_;
  Matrix weight_;
  at::Tensor bias_;            // One value for each feature, which the product's kernel adds.
  at::Tensor broadcast_bias_;  // Any other shape, added afterwards.
};

at::Tensor LinearCuda(const at::Tensor& x, const at::Tensor& weight, const OptionalTensor& bias) {
  if (!Product::Suits(x, weight)) return StockProduct("linear", x, weight, bias);
  CheckLinear("linear", x, weight, bias);
  return Product(x, weight, bias).Compute();
}

at::Tensor LinearBiasReluCuda(const at::Tensor& x, const at::Tensor& weight,
                              const OptionalTensor& bias) {
  if (!Product::Suits(x, weight)) return StockProduct("linear_bias_relu", x, weight, bias).relu_();
  CheckLinear("linear_bias_relu", x, weight, bias);
  return Product(x, weight, bias).Compute(Activation::kRelu);
}

at::Tensor LinearEpilogueCuda(const at::Tensor& x, const at::Tensor& weight,
                              const OptionalTensor& bias, std::string_view activation_name,
                              const OptionalTensor& residual) {
  const at::SymDimVector shape = CheckLinear("linear_epilogue", x, weight, bias);
  CheckResidual(shape, x, residual);
  const Activation activation = ParseActivation(activation_name);
  if (!Product::Suits(x, weight)) {
    return StockEpilogue(StockProduct("linear_epilogue", x, weight, bias), activation, residual);
  }
  Product product(x, weight, bias);
  if (residual && residual->sym_sizes().equals(shape) && residual->is_contiguous() &&
      residual->scalar_type() == x.scalar_type()) {
    return product.Compute(activation, *residual);
  }
  return StockEpilogue(product.Compute(activation), Activation::kNone, residual);
}

at::Tensor LinearDropoutSoftmaxCuda(const at::Tensor& x, const at::Tensor& weight,
                                    const OptionalTensor& bias, double p, bool train) {
  CheckProbability("linear_dropout_softmax", p);
  if (!Product::Suits(x, weight)) {
    return DropoutSoftmax(StockProduct("linear_dropout_softmax", x, weight, bias), p, train);
  }
  CheckLinear("linear_dropout_softmax", x, weight, bias);
  Product product(x, weight, bias);
  at::Tensor y = product.Compute();
  DropoutSoftmaxInto(y, p, train, y);
  return y;
}

at::Tensor LinearLogsumexpMishCuda(const at::Tensor& x, const at::Tensor& weight,
                                   const OptionalTensor& bias, double scale, double min,
                                   double max) {
  if (!Product::Suits(x, weight) || std::isnan(min) || std::isnan(max)) {
    return StockLogsumexpMish(StockProduct("linear_logsumexp_mish", x, weight, bias), scale, min,
                              max);
  }
  CheckLinear("linear_logsumexp_mish", x, weight, bias);
  return Product(x, weight, bias)
      .ComputeLogsumexpMish(
          {static_cast<float>(scale), static_cast<float>(min), static_cast<float>(max)});
}

}  // namespace

TORCH_LIBRARY_IMPL(fuseserve, CUDA, m) {
  m.impl("linear", LinearCuda);
  m.impl("linear_bias_relu", LinearBiasReluCuda);
  m.impl("linear_epilogue", LinearEpilogueCuda);
  m.impl("linear_dropout_softmax", LinearDropoutSoftmaxCuda);
  m.impl("linear_logsumexp_mish", LinearLogsumexpMishCuda);
}

}  // namespace fuseserve::ops
