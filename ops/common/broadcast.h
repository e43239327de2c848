#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>

namespace fuseserve::ops {

// The shape that `shape` and the tensor called `name` broadcast to. Throws if there is none.
inline at::SymDimVector BroadcastShape(const char* op, c10::SymIntArrayRef shape, const char* name,
                                       const at::Tensor& tensor) {
  const c10::SymIntArrayRef other = tensor.sym_sizes();
  at::SymDimVector result(shape.begin(), shape.end());
  result.insert(result.begin(), std::max(other.size(), shape.size()) - shape.size(),
                c10::SymInt(1));
  for (size_t i = 0; i < other.size(); ++i) {
    c10::SymInt& size = result[result.size() - other.size() + i];
    if (other[i] == 1) continue;
    TORCH_CHECK(size == 1 || size == other[i], "fuseserve::", op, ": expected ", name,
                " to broadcast with shape ", shape, ", but it has shape ", other);
    size = other[i];
  }
  return result;
}

}  // namespace fuseserve::ops
