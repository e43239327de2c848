#include "ops/linear/cuda_product.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/EmptyTensor.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdlib>

#include "ops/linear/op.h"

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

}  // namespace

Product::Product(const at::Tensor& x, const at::Tensor& weight, const OptionalTensor& bias)
    : guard_(x.device()),
      input_(x),
      stock_weight_(weight),
      type_(*KernelType(x)),
      shape_{.rows = x.numel() / x.size(-1), .features = weight.size(0), .depth = weight.size(1)},
      x_(x),
      weight_(weight) {
  if (!bias) return;
  if (bias->numel() == shape_.features && (bias->dim() == 0 || bias->size(-1) == shape_.features)) {
    bias_ = bias->contiguous();
  } else {
    broadcast_bias_ = *bias;
  }
}

at::Tensor Product::Compute(Activation activation, const at::Tensor& residual) {
  at::Tensor out;
  const void* addend = residual.defined() ? residual.const_data_ptr() : nullptr;
  const bool fuse_tail = !broadcast_bias_.defined() && IsAligned(addend, 8);
  if (const std::optional<SplitPlan> plan = Plan(/*may_stream_x=*/true)) {
    out = Empty(shape_.features);
    RunSplit(*plan, StoreEpilogue{out.mutable_data_ptr<float>(),
                                  fuse_tail ? activation : Activation::kNone,
                                  static_cast<const float*>(fuse_tail ? addend : nullptr)});
    if (fuse_tail) return out;
  } else {
    out = RunLibrary();
  }
  if (broadcast_bias_.defined()) out.add_(broadcast_bias_);
  if (activation != Activation::kNone || addend != nullptr) {
    C10_CUDA_CHECK(LaunchActivationTail(type_, out.mutable_data_ptr(), addend, out.numel(),
                                        activation, CurrentStream()));
  }
  return out;
}

at::Tensor Product::ComputeLogsumexpMish(const LogsumexpMish& tail) {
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
  const c10::DataPtr partials = Scratch(shape_.rows * width * LogsumexpEpilogue::kBytesPerPartial);
  RunSplit(*plan, LogsumexpEpilogue{partials.get(), tail});
  C10_CUDA_CHECK(LaunchLogsumexpMishOfPartials(partials.get(), out.mutable_data_ptr<float>(),
                                               shape_.rows, width, CurrentStream()));
  return out;
}

at::Tensor Product::Empty(int64_t width) const {
  at::DimVector sizes(input_.sizes());
  sizes.back() = width;
  return at::detail::empty_cuda(sizes, input_.options());
}

std::optional<SplitPlan> Product::Plan(bool may_stream_x) const {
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
void Product::RunSplit(const SplitPlan& plan, const Epilogue& epilogue) {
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

at::Tensor Product::RunStock() const {
  return StockProduct("linear", input_, stock_weight_,
                      bias_.defined() ? OptionalTensor(bias_) : std::nullopt)
      .contiguous();
}

at::Tensor Product::RunLibrary() const {
  // For such sizes cuBLASLt may add the bias in a pass of its own, and so round twice.
  const bool is_ragged = (shape_.features | shape_.depth) % PackSize(type_) != 0;
  if (type_ != DType::kFloat32 && is_ragged) return RunStock();
  at::Tensor out = Empty(shape_.features);
  const LibraryProduct product{.type = type_,
                               .shape = shape_,
                               .x = x_.Operand(),
                               .weight = weight_.Operand(),
                               .bias = Bias(),
                               .out = out.mutable_data_ptr()};
  auto* const handle = at::cuda::getCurrentCUDABlasLtHandle();
  const auto algorithm = FindLibraryAlgorithm(handle, out.get_device(), product);
  if (!algorithm) return RunStock();
  const c10::DataPtr workspace = Scratch(algorithm->workspaceSize);
  LaunchLibraryProduct(handle, product, *algorithm, workspace.get(), CurrentStream());
  return out;
}

}  // namespace fuseserve::ops
