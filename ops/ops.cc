#include "ops/ops.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace fuseserve::ops {
namespace {

template <typename Signature>
c10::TypedOperatorHandle<Signature> Find(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

}  // namespace

at::Tensor Softplus(const at::Tensor& x, double beta, double threshold) {
  static const auto op = Find<decltype(Softplus)>("fuseserve::softplus");
  return op.call(x, beta, threshold);
}

at::Tensor SoftplusBackward(const at::Tensor& grad, const at::Tensor& x, double beta,
                            double threshold) {
  static const auto op = Find<decltype(SoftplusBackward)>("fuseserve::softplus_backward");
  return op.call(grad, x, beta, threshold);
}

at::Tensor Softmax(const at::Tensor& x, int64_t dim) {
  static const auto op = Find<decltype(Softmax)>("fuseserve::softmax");
  return op.call(x, dim);
}

at::Tensor SoftmaxBackward(const at::Tensor& grad, const at::Tensor& y, int64_t dim) {
  static const auto op = Find<decltype(SoftmaxBackward)>("fuseserve::softmax_backward");
  return op.call(grad, y, dim);
}

at::Tensor DropoutSoftmax(const at::Tensor& x, double p, bool train) {
  static const auto op = Find<decltype(DropoutSoftmax)>("fuseserve::dropout_softmax");
  return op.call(x, p, train);
}

at::Tensor BiasRelu(const at::Tensor& x, const at::Tensor& bias) {
  static const auto op = Find<decltype(BiasRelu)>("fuseserve::bias_relu");
  return op.call(x, bias);
}

at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const OptionalTensor& bias) {
  static const auto op = Find<decltype(Linear)>("fuseserve::linear");
  return op.call(x, weight, bias);
}

at::Tensor LinearBiasRelu(const at::Tensor& x, const at::Tensor& weight,
                          const OptionalTensor& bias) {
  static const auto op = Find<decltype(LinearBiasRelu)>("fuseserve::linear_bias_relu");
  return op.call(x, weight, bias);
}

at::Tensor LinearEpilogue(const at::Tensor& x, const at::Tensor& weight, const OptionalTensor& bias,
                          std::string_view activation, const OptionalTensor& residual) {
  static const auto op = Find<decltype(LinearEpilogue)>("fuseserve::linear_epilogue");
  return op.call(x, weight, bias, activation, residual);
}

at::Tensor LinearDropoutSoftmax(const at::Tensor& x, const at::Tensor& weight,
                                const OptionalTensor& bias, double p, bool train) {
  static const auto op = Find<decltype(LinearDropoutSoftmax)>("fuseserve::linear_dropout_softmax");
  return op.call(x, weight, bias, p, train);
}

at::Tensor LinearLogsumexpMish(const at::Tensor& x, const at::Tensor& weight,
                               const OptionalTensor& bias, double scale, double min, double max) {
  static const auto op = Find<decltype(LinearLogsumexpMish)>("fuseserve::linear_logsumexp_mish");
  return op.call(x, weight, bias, scale, min, max);
}

}  // namespace fuseserve::ops
