// Pooling and GroupNorm of channels-last images on CUDA.

#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "ops/common/cuda_glue.h"
#include "ops/convolution/cuda_windows.h"
#include "ops/convolution/op.h"

namespace fuseserve::ops::convolution {
namespace {

bool IsDenseImage(const at::Tensor& x) {
  return x.dim() == 4 && x.numel() > 0 && x.numel() <= kMaxElements &&
         x.is_contiguous(at::MemoryFormat::ChannelsLast) && IsAligned(x.const_data_ptr()) &&
         x.size(1) % kChannelGroup == 0;
}

// ATen's kernel also writes the index of each maximum, in 64 bits.
at::Tensor MaxPoolCuda(const at::Tensor& x, at::IntArrayRef window, at::IntArrayRef stride,
                       at::IntArrayRef padding) {
  const std::optional<DType> type = KernelType(x);
  const bool suits = type && IsDenseImage(x) && window.size() == 2 && stride.size() == 2 &&
                     padding.size() == 2 && 2 * padding[0] <= window[0] &&
                     2 * padding[1] <= window[1];
  const auto windows =
      suits ? WindowsOn(x, AsPair(window, 1), AsPair(stride, 1), AsPair(padding, 0)) : std::nullopt;
  if (!type || !windows) return StockMaxPool(x, window, stride, padding);
  const c10::cuda::CUDAGuard guard(x.device());
  const at::Tensor y = EmptyImage(x, *windows, x.size(1));
  C10_CUDA_CHECK(LaunchMaxPool(
      *windows, {*type, y.mutable_data_ptr(), nullptr, nullptr, {}, static_cast<int>(x.size(1))},
      CurrentStream()));
  return y;
}

// ATen's gives a small image only a few blocks.
at::Tensor GlobalPoolCuda(const at::Tensor& x) {
  const std::optional<DType> type = KernelType(x);
  if (!type || !IsDenseImage(x) || x.size(2) * x.size(3) > kMaxPooledPixels) {
    return StockGlobalPool(x);
  }
  const c10::cuda::CUDAGuard guard(x.device());
  const at::Tensor y =
      at::empty({x.size(0), x.size(1), 1, 1}, x.options(), x.suggest_memory_format());
  C10_CUDA_CHECK(LaunchGlobalPool({.type = *type,
                                   .x = x.const_data_ptr(),
                                   .y = y.mutable_data_ptr(),
                                   .batch = static_cast<int>(x.size(0)),
                                   .pixels = static_cast<int>(x.size(2) * x.size(3)),
                                   .channels = static_cast<int>(x.size(1))},
                                  CurrentStream()));
  return y;
}

// ATen's would first copy x to have its channels first.
at::Tensor GroupNormCuda(const at::Tensor& x, int64_t groups,
                         const std::optional<at::Tensor>& weight,
                         const std::optional<at::Tensor>& bias, double eps,
                         std::string_view activation, double slope) {
  const auto is_vector = [&](const std::optional<at::Tensor>& tensor) {
    return !tensor || (tensor->device() == x.device() && tensor->scalar_type() == at::kFloat &&
                       tensor->sizes() == x.sizes().slice(1, 1) && tensor->is_contiguous() &&
                       IsAligned(tensor->const_data_ptr()));
  };
  const std::optional<DType> type = KernelType(x);
  if (!type || x.dim() < 3 || x.numel() == 0 || x.numel() > kMaxElements ||
      !x.movedim(1, -1).is_contiguous() || !IsAligned(x.const_data_ptr()) || groups < 1 ||
      x.size(1) % groups != 0 || x.size(1) % kChannelGroup != 0 || !is_vector(weight) ||
      !is_vector(bias)) {
    return StockGroupNorm(x, groups, weight, bias, eps, activation, slope);
  }
  const c10::cuda::CUDAGuard guard(x.device());
  const int64_t pixels = x.numel() / x.size(0) / x.size(1);
  const at::Tensor y = at::empty(x.movedim(1, -1).sizes(), x.options());
  const at::Tensor scratch = at::empty({x.size(0), 1 + CeilDiv(pixels, kChunkPixels), 2, x.size(1)},
                                       x.options().dtype(at::kFloat));
  C10_CUDA_CHECK(LaunchGroupNorm({.type = *type,
                                  .x = x.const_data_ptr(),
                                  .y = y.mutable_data_ptr(),
                                  .weight = weight ? weight->const_data_ptr<float>() : nullptr,
                                  .bias = bias ? bias->const_data_ptr<float>() : nullptr,
                                  .scratch = scratch.mutable_data_ptr<float>(),
                                  .batch = static_cast<int>(x.size(0)),
                                  .pixels = static_cast<int>(pixels),
                                  .channels = static_cast<int>(x.size(1)),
                                  .groups = static_cast<int>(groups),
                                  .eps = static_cast<float>(eps),
                                  .epilogue = {.activation = ParseNonlinearity(activation),
                                               .slope = static_cast<float>(slope)}},
                                 CurrentStream()));
  return y.movedim(-1, 1);
}

}  // namespace

TORCH_LIBRARY_IMPL(fuseserve, CUDA, m) {
  m.impl("_global_pool", GlobalPoolCuda);
  m.impl("_group_norm", GroupNormCuda);
  m.impl("_max_pool", MaxPoolCuda);
}

}  // namespace fuseserve::ops::convolution
