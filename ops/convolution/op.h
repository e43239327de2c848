#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "ops/convolution/epilogue.h"

namespace fuseserve::ops::convolution {

struct Call {
  at::Tensor x;
  at::Tensor weight;
  std::optional<at::Tensor> bias;
  std::optional<at::Tensor> residual;
  at::IntArrayRef stride;
  at::IntArrayRef padding;
  at::IntArrayRef dilation;
  int64_t groups;
  Epilogue epilogue;
};

Nonlinearity ParseNonlinearity(std::string_view name);

// The residual and the activation, by stock operators. It may overwrite `y`.
at::Tensor StockEpilogue(at::Tensor y, const Call& call);
at::Tensor StockConvolution(const Call& call);

at::Tensor StockMaxPool(const at::Tensor& x, at::IntArrayRef window, at::IntArrayRef stride,
                        at::IntArrayRef padding);

at::Tensor StockGlobalPool(const at::Tensor& x);

at::Tensor StockGroupNorm(const at::Tensor& x, int64_t groups,
                          const std::optional<at::Tensor>& weight,
                          const std::optional<at::Tensor>& bias, double eps,
                          std::string_view activation, double slope);

// Gives a function of a Call the op's signature.
template <at::Tensor (*kFunction)(const Call&)>
at::Tensor AsOp(const at::Tensor& x, const at::Tensor& weight,
                const std::optional<at::Tensor>& bias, const std::optional<at::Tensor>& residual,
                at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                int64_t groups, std::string_view activation, double slope, bool residual_last) {
  return kFunction({x,
                    weight,
                    bias,
                    residual,
                    stride,
                    padding,
                    dilation,
                    groups,
                    {ParseNonlinearity(activation), static_cast<float>(slope), residual_last}});
}

}  // namespace fuseserve::ops::convolution
