// An op of your own, written against ordinary PyTorch. It needs nothing from fuseserve.

#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {

at::Tensor SoftClip(const at::Tensor& x, double limit) {
  TORCH_CHECK(limit > 0, "example::soft_clip: expected a limit above 0, but got ", limit);
  return x.div(limit).tanh().mul(limit);
}

}  // namespace

TORCH_LIBRARY(example, m) { m.def("soft_clip(Tensor x, float limit) -> Tensor"); }

// This key serves every device. A kernel of your own goes under CPU or CUDA.
TORCH_LIBRARY_IMPL(example, CompositeExplicitAutograd, m) { m.impl("soft_clip", SoftClip); }
