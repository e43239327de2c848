// `_convolution` is activation(conv(x) + residual), or with `residual_last`
// activation(conv(x)) + residual, in one or two dimensions as the weight has. Shapes are those of
// conv1d and conv2d. On a GPU the result has its channels last in memory, and an input or a weight
// that has too is not copied. A depthwise weight should have its output channels last.
//
// `_max_pool` is max_pool2d, with no dilation and rounding down. `_global_pool` is
// adaptive_avg_pool2d to one pixel. `_group_norm` is group_norm and an activation. These have
// kernels for inputs whose channels are last in memory.

#include "ops/convolution/op.h"

#include <ATen/ops/adaptive_avg_pool2d.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/group_norm.h>
#include <ATen/ops/hardsigmoid.h>
#include <ATen/ops/hardswish.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/relu6.h>
#include <ATen/ops/silu.h>

#include <algorithm>
#include <array>

#include "ops/common/internal_op.h"

namespace fuseserve::ops::convolution {
namespace {

at::Tensor Activated(at::Tensor y, const Epilogue& epilogue) {
  switch (epilogue.activation) {
    case Nonlinearity::kRelu:
      return y.relu_();
    case Nonlinearity::kRelu6:
      return at::relu6_(y);
    case Nonlinearity::kLeakyRelu:
      return at::leaky_relu_(y, epilogue.slope);
    case Nonlinearity::kGelu:
      return at::gelu_(y);
    case Nonlinearity::kGeluTanh:
      return at::gelu_(y, "tanh");
    case Nonlinearity::kSilu:
      return at::silu_(y);
    case Nonlinearity::kSigmoid:
      return y.sigmoid_();
    case Nonlinearity::kHardswish:
      return at::hardswish_(y);
    case Nonlinearity::kHardsigmoid:
      return at::hardsigmoid_(y);
    case Nonlinearity::kNone:
      break;
  }
  return y;
}

}  // namespace

Nonlinearity ParseNonlinearity(std::string_view name) {
  // In the order of the enum.
  constexpr std::array<std::string_view, 10> kNames = {
      "none",      "relu", "relu6",   "leaky_relu", "gelu",
      "gelu_tanh", "silu", "sigmoid", "hardswish",  "hardsigmoid"};
  const auto* found = std::ranges::find(kNames, name);
  TORCH_CHECK(found != kNames.end(), "fuseserve::_convolution: unknown activation '", name, "'");
  return static_cast<Nonlinearity>(found - kNames.begin());
}

at::Tensor StockEpilogue(at::Tensor y, const Call& call) {
  if (call.residual && !call.epilogue.residual_last) y = y.add(*call.residual);
  y = Activated(y, call.epilogue);
  return call.residual && call.epilogue.residual_last ? y.add(*call.residual) : y;
}

at::Tensor StockConvolution(const Call& call) {
  const auto& [x, weight, bias, residual, stride, padding, dilation, groups, epilogue] = call;
  return StockEpilogue(weight.dim() == 3
                           ? at::conv1d(x, weight, bias, stride, padding, dilation, groups)
                           : at::conv2d(x, weight, bias, stride, padding, dilation, groups),
                       call);
}

at::Tensor StockMaxPool(const at::Tensor& x, at::IntArrayRef window, at::IntArrayRef stride,
                        at::IntArrayRef padding) {
  return at::max_pool2d(x, window, stride, padding);
}

at::Tensor StockGlobalPool(const at::Tensor& x) { return at::adaptive_avg_pool2d(x, {1, 1}); }

at::Tensor StockGroupNorm(const at::Tensor& x, int64_t groups,
                          const std::optional<at::Tensor>& weight,
                          const std::optional<at::Tensor>& bias, double eps,
                          std::string_view activation, double slope) {
  return Activated(
      at::group_norm(x, groups, weight, bias, eps),
      {.activation = ParseNonlinearity(activation), .slope = static_cast<float>(slope)});
}

TORCH_LIBRARY_FRAGMENT(fuseserve, m) {
  DefineInternalOp(m,
                   "_group_norm(Tensor x, int groups, Tensor? weight, Tensor? bias, float eps, "
                   "str activation, float slope) -> Tensor",
                   StockGroupNorm);
  DefineInternalOp(m,
                   "_convolution(Tensor x, Tensor weight, Tensor? bias, Tensor? residual, "
                   "int[] stride, int[] padding, int[] dilation, int groups, str activation, "
                   "float slope=0.0, bool residual_last=False) -> Tensor",
                   AsOp<StockConvolution>);
  DefineInternalOp(m, "_global_pool(Tensor x) -> Tensor", StockGlobalPool);
  DefineInternalOp(m, "_max_pool(Tensor x, int[2] window, int[2] stride, int[2] padding) -> Tensor",
                   StockMaxPool);
}

}  // namespace fuseserve::ops::convolution
