// cuDNN does not say what its kernel for a layer does, so the first call with a shape tries that
// kernel, and waits for the result. During a graph's capture no trial can be made.

#pragma once

#include <ATen/core/Tensor.h>

namespace fuseserve::ops::convolution {

// Channels-last tensors of one type, with one group.
struct Layer {
  at::Tensor x;
  at::Tensor weight;
  at::IntArrayRef stride;
  at::IntArrayRef padding;
  at::IntArrayRef dilation;
};

// relu(conv(x) + bias + residual) in one cuDNN call. The residual may be undefined. So is the
// result, unless the kernel is known to keep NaN: some turn it into 0.
at::Tensor ConvolveWithRelu(const Layer& layer, const at::Tensor& bias, const at::Tensor& residual);

// Whether PyTorch's switches let cuDNN multiply float32 in TF32.
bool AllowsTf32();

// Whether cuDNN is known to do so for this layer. For some it keeps float32 of its own accord.
bool RoundsToTf32(const Layer& layer);

}  // namespace fuseserve::ops::convolution
