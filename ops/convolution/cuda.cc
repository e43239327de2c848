#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/empty.h>

#include "ops/common/cuda_glue.h"
#include "ops/common/internal_op.h"
#include "ops/convolution/cuda_path.h"
#include "ops/convolution/cuda_windows.h"
#include "ops/convolution/op.h"

namespace fuseserve::ops::convolution {
namespace {

constexpr int64_t kLongWindow = 64;
constexpr int64_t kWholeGroup = 64;

// A 1-D tensor becomes an image of one row.
at::Tensor AsImage(const at::Tensor& tensor) {
  return tensor.dim() == 3 ? tensor.unsqueeze(2) : tensor;
}

// Dense, aligned and of `type`, with the channels last. The strides are spelt out, because ATen
// guesses the layout from those of dimensions of size 1 too.
at::Tensor ChannelsLast(const at::Tensor& image, at::ScalarType type) {
  at::Tensor dense = image;
  if (!image.is_contiguous(at::MemoryFormat::ChannelsLast) || image.scalar_type() != type ||
      !IsAligned(image.const_data_ptr())) {
    dense = at::empty(image.sizes(), image.options().dtype(type), at::MemoryFormat::ChannelsLast)
                .copy_(image);
  }
  return dense.as_strided(image.sizes(), c10::get_channels_last_strides_2d(image.sizes()));
}

// One call, as a 2-D convolution on channels-last tensors of one type.
class ImageConvolution {
 public:
  ImageConvolution(const Call& call, at::ScalarType type)
      : call_(call),
        x_(ChannelsLast(AsImage(call.x), type)),
        weight_(AsImage(call.weight).to(type)),
        stride_(AsPair(call.stride, 1)),
        padding_(AsPair(call.padding, 0)),
        dilation_(AsPair(call.dilation, 1)) {
    if (call.groups == 1) weight_ = ChannelsLast(weight_, type);
    if (call.bias) bias_ = call.bias->to(type).contiguous();
    if (bias_ && !IsAligned(bias_->const_data_ptr())) bias_ = bias_->clone();
    if (call.residual && call.residual->sizes().equals(ResultShape()) &&
        call.residual->scalar_type() == type && call.residual->device() == x_.device()) {
      residual_ = ChannelsLast(AsImage(*call.residual), type);
    }
    // A residual that broadcasts, or is wider, is left to ATen, and so is what follows it.
    is_fused_ = !call.residual || residual_.defined();
  }

  [[nodiscard]] at::Tensor Run() const {
    at::Tensor y = Depthwise();
    if (!y.defined()) y = Implicit();
    if (!y.defined()) y = FusedByCudnn();
    if (!y.defined()) y = Unfused();
    if (call_.x.dim() == 3) y = y.squeeze(2);
    return is_fused_ ? y : StockEpilogue(y, call_);
  }

 private:
  [[nodiscard]] at::DimVector ResultShape() const {
    at::DimVector shape = {x_.size(0), weight_.size(0)};
    for (int dim = call_.x.dim() == 3 ? 1 : 0; dim < 2; ++dim) {
      const int64_t reach = (dilation_[dim] * (weight_.size(dim + 2) - 1)) + 1;
      shape.push_back(((x_.size(dim + 2) + (2 * padding_[dim]) - reach) / stride_[dim]) + 1);
    }
    return shape;
  }

  [[nodiscard]] bool HasEpilogue() const {
    return bias_ || residual_.defined() ||
           (is_fused_ && call_.epilogue.activation != Nonlinearity::kNone);
  }

  [[nodiscard]] bool CudnnFusesEpilogue() const {
    return is_fused_ && bias_ && call_.epilogue.activation == Nonlinearity::kRelu &&
           call_.groups == 1 && !(residual_.defined() && call_.epilogue.residual_last);
  }

  [[nodiscard]] Output OutputTo(const at::Tensor& y) const {
    return {.type = KernelType(y).value_or(DType::kFloat32),
            .y = y.mutable_data_ptr(),
            .bias = bias_ ? bias_->const_data_ptr() : nullptr,
            .residual = residual_.defined() ? residual_.const_data_ptr() : nullptr,
            .epilogue = is_fused_ ? call_.epilogue : Epilogue(),
            .channels = static_cast<int>(y.size(1))};
  }

  // For a depthwise layer with several filters for each channel. cuDNN is slower than this copy.
  [[nodiscard]] at::Tensor WithEachChannel(int64_t times) const {
    const at::Tensor repeated = x_.movedim(1, -1).unsqueeze(-1).expand({-1, -1, -1, -1, times});
    return ChannelsLast(repeated.flatten(-2).movedim(-1, 1), x_.scalar_type());
  }

  [[nodiscard]] at::Tensor Depthwise() const {
    const int64_t channels = weight_.size(0);
    if (call_.groups != x_.size(1) || channels % call_.groups != 0 || call_.groups == 1 ||
        channels % kChannelGroup != 0 || weight_.numel() > kMaxElements) {
      return {};
    }
    const at::Tensor x = channels == call_.groups ? x_ : WithEachChannel(channels / call_.groups);
    const auto windows =
        WindowsOn(x, {weight_.size(2), weight_.size(3)}, stride_, padding_, dilation_);
    if (!windows) return {};
    at::Tensor taps = weight_.permute({1, 2, 3, 0}).contiguous();
    if (!IsAligned(taps.const_data_ptr())) taps = taps.clone();
    const at::Tensor y = EmptyImage(x, *windows, channels);
    C10_CUDA_CHECK(LaunchDepthwise(*windows, taps.const_data_ptr(), OutputTo(y), CurrentStream()));
    return y;
  }

  [[nodiscard]] Layer AsLayer() const { return {x_, weight_, stride_, padding_, dilation_}; }

  [[nodiscard]] at::Tensor Implicit() const {
    const DType type = KernelType(x_).value_or(DType::kFloat32);
    const int64_t channels = weight_.size(0);
    const int64_t results = c10::multiply_integers(ResultShape());
    if (call_.groups != 1 || x_.size(1) % PackSize(type) != 0 || channels % kChannelGroup != 0 ||
        std::max(weight_.numel(), results) > kMaxElements) {
      return {};
    }
    const auto windows =
        WindowsOn(x_, {weight_.size(2), weight_.size(3)}, stride_, padding_, dilation_);
    const ImplicitShape shape{type, results / channels, channels, weight_.numel() / channels};
    const CudnnWork work{.has_window = shape.k > x_.size(1),
                         .has_second_pass = HasEpilogue() && !CudnnFusesEpilogue()};
    if (!windows || !UsesImplicitGemm(AsLayer(), shape, work)) return {};
    const at::Tensor y = EmptyImage(x_, *windows, channels);
    C10_CUDA_CHECK(LaunchImplicitGemm(
        {*windows, static_cast<int>(x_.size(1)), weight_.const_data_ptr(), OutputTo(y)},
        PlanImplicit(shape, CurrentGpu()), CurrentStream()));
    return y;
  }

  [[nodiscard]] at::Tensor FusedByCudnn() const {
    if (!CudnnFusesEpilogue() || !bias_ ||
        std::max(x_.numel(), c10::multiply_integers(ResultShape())) > kMaxElements) {
      return {};
    }
    return ConvolveWithRelu(AsLayer(), *bias_, residual_);
  }

  [[nodiscard]] at::Tensor Bare(const at::Tensor& x, const at::Tensor& weight) const {
    return at::convolution(ChannelsLast(x, x.scalar_type()), ChannelsLast(weight, x.scalar_type()),
                           std::nullopt, stride_, padding_, dilation_, /*transposed=*/false, {0, 0},
                           call_.groups);
  }

  // In 16 bits cuDNN takes twenty times as long over a long window if a group has, say, 48 channels
  // as if it has 64. The positional convolution of wav2vec2 is such a layer.
  [[nodiscard]] bool HasAwkwardGroups() const {
    const int64_t width = weight_.size(1);
    return x_.scalar_type() != at::kFloat && call_.groups > 1 && weight_.size(3) >= kLongWindow &&
           weight_.size(0) == x_.size(1) && width > kWholeGroup / 2 && width < kWholeGroup;
  }

  [[nodiscard]] at::Tensor WithWiderGroups() const {
    const int64_t width = weight_.size(1);
    const auto widen = [&](const at::Tensor& tensor, int64_t dim, int64_t groups) {
      const at::Tensor grouped = tensor.movedim(dim, -1).unflatten(-1, {groups, width});
      return at::constant_pad_nd(grouped, {0, kWholeGroup - width}).flatten(-2).movedim(-1, dim);
    };
    const at::Tensor y =
        Bare(widen(x_, 1, call_.groups), widen(widen(weight_, 0, call_.groups), 1, 1));
    const at::Tensor grouped = y.movedim(1, -1).unflatten(-1, {call_.groups, kWholeGroup});
    return grouped.narrow(-1, 0, width).flatten(-2).movedim(-1, 1);
  }

  [[nodiscard]] at::Tensor Unfused() const {
    const at::Tensor y =
        ChannelsLast(HasAwkwardGroups() ? WithWiderGroups() : Bare(x_, weight_), x_.scalar_type());
    if (!HasEpilogue()) return y;
    const Output output = OutputTo(y);
    // The kernel counts in 32 bits, so a larger result is done in parts, each a whole number of
    // packs.
    const int64_t part =
        std::max<int64_t>(kMaxElements / y.size(1) / kPackBytes, 1) * kPackBytes * y.size(1);
    for (int64_t start = 0; start < y.numel(); start += part) {
      Output rest = output;
      const int64_t bytes = start * y.element_size();
      rest.y = static_cast<char*>(output.y) + bytes;
      if (rest.residual != nullptr)
        rest.residual = static_cast<const char*>(output.residual) + bytes;
      C10_CUDA_CHECK(LaunchEpilogue(rest, std::min(part, y.numel() - start), CurrentStream()));
    }
    return y;
  }

  const Call& call_;
  at::Tensor x_;
  at::Tensor weight_;
  Pair stride_;
  Pair padding_;
  Pair dilation_;
  std::optional<at::Tensor> bias_;
  at::Tensor residual_;
  bool is_fused_ = false;
};

// Whatever is odd or wrong goes to ATen, which has the messages.
bool IsOrdinary(const Call& call, at::ScalarType type) {
  const at::Tensor& x = call.x;
  const at::Tensor& weight = call.weight;
  const size_t dims = weight.dim() - 2;
  const auto suits = [&](const at::Tensor& tensor) {
    return tensor.device() == x.device() && KernelType(tensor) && tensor.numel() > 0 &&
           AutocastType(tensor).value_or(tensor.scalar_type()) == type;
  };
  if ((dims != 1 && dims != 2) || x.dim() != weight.dim() || !suits(x) || !suits(weight) ||
      call.stride.size() != dims || call.padding.size() != dims || call.dilation.size() != dims ||
      x.size(1) != weight.size(1) * call.groups ||
      (call.bias && (!suits(*call.bias) || call.bias->sizes() != weight.sizes().slice(0, 1)))) {
    return false;
  }
  for (size_t dim = 0; dim < dims; ++dim) {
    if (call.stride[dim] < 1 || call.dilation[dim] < 1 || call.padding[dim] < 0 ||
        x.size(dim + 2) + (2 * call.padding[dim]) <=
            call.dilation[dim] * (weight.size(dim + 2) - 1)) {
      return false;
    }
  }
  return true;
}

at::Tensor ConvolutionCuda(const Call& call) {
  const at::ScalarType type = AutocastType(call.x).value_or(call.x.scalar_type());
  if (!IsOrdinary(call, type)) return StockConvolution(call);
  const c10::cuda::CUDAGuard guard(call.x.device());
  return ImageConvolution(call, type).Run();
}

}  // namespace

TORCH_LIBRARY_IMPL(fuseserve, CUDA, m) { m.impl("_convolution", AsOp<ConvolutionCuda>); }

}  // namespace fuseserve::ops::convolution
