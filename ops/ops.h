// The ops for C++ callers. Each goes through the dispatcher, as a call from Python would.

#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace fuseserve::ops {

using OptionalTensor = std::optional<at::Tensor>;

at::Tensor Softplus(const at::Tensor& x, double beta = 1.0, double threshold = 20.0);
at::Tensor SoftplusBackward(const at::Tensor& grad, const at::Tensor& x, double beta,
                            double threshold);

at::Tensor Softmax(const at::Tensor& x, int64_t dim = -1);
at::Tensor SoftmaxBackward(const at::Tensor& grad, const at::Tensor& y, int64_t dim);

// softmax(dropout(x)) over the last dimension.
at::Tensor DropoutSoftmax(const at::Tensor& x, double p, bool train);

// relu(x + bias), with broadcasting.
at::Tensor BiasRelu(const at::Tensor& x, const at::Tensor& bias);

at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const OptionalTensor& bias);
at::Tensor LinearBiasRelu(const at::Tensor& x, const at::Tensor& weight,
                          const OptionalTensor& bias);

// activation(linear(x)) + residual. The activation is none, relu, gelu, gelu_tanh or silu.
at::Tensor LinearEpilogue(const at::Tensor& x, const at::Tensor& weight, const OptionalTensor& bias,
                          std::string_view activation, const OptionalTensor& residual);

at::Tensor LinearDropoutSoftmax(const at::Tensor& x, const at::Tensor& weight,
                                const OptionalTensor& bias, double p, bool train);

// s * mish(s), where s = logsumexp(clamp(2 * scale * linear(x), min, max)) over the last
// dimension, which is kept with size 1.
at::Tensor LinearLogsumexpMish(const at::Tensor& x, const at::Tensor& weight,
                               const OptionalTensor& bias, double scale, double min, double max);

}  // namespace fuseserve::ops
