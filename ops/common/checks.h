// Argument checks that every backend of an op shares. `op` is the name without its namespace.

#pragma once

#include <ATen/core/Tensor.h>

namespace fuseserve::ops {

inline void CheckFloating(const char* op, const char* name, const at::Tensor& tensor) {
  const auto type = tensor.scalar_type();
  TORCH_CHECK(
      type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16,
      "fuseserve::", op, ": expected ", name,
      " to be float16, bfloat16, float32 or float64, but got ", type);
}

inline void CheckSameDevice(const char* op, const char* name, const at::Tensor& tensor,
                            const at::Tensor& first) {
  TORCH_CHECK(tensor.device() == first.device(), "fuseserve::", op, ": expected ", name, " on ",
              first.device(), " like the first argument, but it is on ", tensor.device());
}

// As in torch.add, a CPU scalar goes with any device.
inline void CheckAddendDevice(const char* op, const char* name, const at::Tensor& tensor,
                              const at::Tensor& first) {
  if (tensor.dim() > 0 || !tensor.is_cpu()) CheckSameDevice(op, name, tensor, first);
}

inline void CheckSameTypeAndDevice(const char* op, const char* name, const at::Tensor& tensor,
                                   const at::Tensor& first) {
  TORCH_CHECK(tensor.scalar_type() == first.scalar_type(), "fuseserve::", op, ": expected ", name,
              " to be ", first.scalar_type(), " like the first argument, but got ",
              tensor.scalar_type());
  CheckSameDevice(op, name, tensor, first);
}

// For a backward op: `saved` is the tensor kept from the forward pass.
inline void CheckGradient(const char* op, const at::Tensor& grad, const char* name,
                          const at::Tensor& saved) {
  CheckFloating(op, "grad", grad);
  CheckSameTypeAndDevice(op, name, saved, grad);
  TORCH_CHECK(saved.sym_sizes() == grad.sym_sizes(), "fuseserve::", op, ": expected ", name,
              " of shape ", grad.sym_sizes(), " like grad, but got ", saved.sym_sizes());
}

inline void CheckProbability(const char* op, double p) {
  TORCH_CHECK(p >= 0 && p <= 1, "fuseserve::", op, ": expected p between 0 and 1, but got ", p);
}

}  // namespace fuseserve::ops
