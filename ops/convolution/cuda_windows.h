// From tensors to the arguments of the kernels that slide a window over an image.

#pragma once

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "ops/convolution/kernel.h"

namespace fuseserve::ops::convolution {

using Pair = std::array<int64_t, 2>;

inline constexpr int64_t kMaxElements = std::numeric_limits<int>::max();

inline Pair AsPair(at::IntArrayRef values, int64_t for_one_row) {
  return {values.size() == 2 ? values.front() : for_one_row, values.back()};
}

// How the windows cover x, unless the kernels cannot take that or ATen would refuse it.
inline std::optional<Windows> WindowsOn(const at::Tensor& x, Pair window, Pair stride, Pair padding,
                                        Pair dilation = {1, 1}) {
  std::array<Slide, 2> slides{};
  for (int dim = 0; dim < 2; ++dim) {
    const int64_t size = x.size(dim + 2);
    const int64_t padded = size + (2 * padding[dim]);
    const int64_t room = padded - (dilation[dim] * (window[dim] - 1)) - 1;
    if (window[dim] < 1 || stride[dim] < 1 || padding[dim] < 0 || room < 0 ||
        std::max({padded, stride[dim], dilation[dim]}) > kMaxElements / 8) {
      return std::nullopt;
    }
    slides[dim] = {.in = static_cast<int>(size),
                   .out = static_cast<int>((room / stride[dim]) + 1),
                   .window = static_cast<int>(window[dim]),
                   .stride = static_cast<int>(stride[dim]),
                   .padding = static_cast<int>(padding[dim]),
                   .dilation = static_cast<int>(dilation[dim])};
  }
  if (x.size(1) % kChannelGroup != 0 || x.numel() > kMaxElements ||
      x.size(0) * x.size(1) * slides[0].out > kMaxElements / slides[1].out) {
    return std::nullopt;
  }
  return Windows{x.const_data_ptr(), static_cast<int>(x.size(0)), slides[0], slides[1]};
}

inline at::Tensor EmptyImage(const at::Tensor& x, const Windows& windows, int64_t channels) {
  return at::empty({x.size(0), channels, windows.rows.out, windows.columns.out}, x.options(),
                   at::MemoryFormat::ChannelsLast);
}

}  // namespace fuseserve::ops::convolution
