// What the Autograd kernels share. With nothing to differentiate they go straight to the fused
// kernel. Otherwise a fused op runs as its differentiable parts, which keep what backward needs.

#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <optional>

namespace fuseserve::ops {

// Forward-mode differentiation, which only the stock operators provide.
inline bool HasTangent(const at::Tensor& tensor) {
  return tensor.defined() && tensor._fw_grad(/*level=*/0).defined();
}
inline bool HasTangent(const std::optional<at::Tensor>& tensor) {
  return tensor && HasTangent(*tensor);
}

inline bool IsDifferentiated(const at::Tensor& tensor) {
  return (c10::GradMode::is_enabled() && tensor.requires_grad()) || HasTangent(tensor);
}
inline bool IsDifferentiated(const std::optional<at::Tensor>& tensor) {
  return tensor && IsDifferentiated(*tensor);
}

template <typename... Tensors>
bool AnyDifferentiated(const Tensors&... tensors) {
  return (IsDifferentiated(tensors) || ...);
}

template <typename Op, typename... Args>
at::Tensor BelowAutograd(Op op, const Args&... args) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return op(args...);
}

}  // namespace fuseserve::ops
