// `_resize_table` is upsample_bicubic2d for a small, finite float32 tensor with many channels, such
// as a vision transformer's position table. ATen's CUDA kernel gives each pixel one thread, which
// walks all the channels. Here that kernel runs once for each dimension, with all else as its
// width.

#include <ATen/ops/upsample_bicubic2d.h>

#include "ops/common/internal_op.h"

namespace fuseserve::ops::resize {
namespace {

// ATen finds a column's source in float32, which is exact only below this.
constexpr int64_t kMaxWidth = int64_t{1} << 22;

at::Tensor ResizeAlong(int64_t dim, const at::Tensor& x, int64_t size, bool align_corners) {
  const at::Tensor rows = x.movedim(dim, 0);
  const at::Tensor image = rows.reshape({1, 1, rows.size(0), -1});
  at::DimVector shape(rows.sizes());
  shape[0] = size;
  return at::upsample_bicubic2d(image, {size, image.size(3)}, align_corners)
      .view(shape)
      .movedim(0, dim);
}

at::Tensor ResizeTable(const at::Tensor& x, at::IntArrayRef size, bool align_corners) {
  const bool suits = x.dim() == 4 && x.numel() > 0 && size.size() == 2 && size[0] > 0 &&
                     size[1] > 0 &&
                     std::max(x.size(2), size[1]) < kMaxWidth / x.size(0) / x.size(1);
  if (!suits) return at::upsample_bicubic2d(x, size, align_corners);
  const at::Tensor y =
      ResizeAlong(2, ResizeAlong(3, x, size[1], align_corners), size[0], align_corners);
  return y.clone(x.suggest_memory_format());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fuseserve, m) {
  DefineInternalOp(m, "_resize_table(Tensor x, int[2] size, bool align_corners) -> Tensor",
                   ResizeTable);
}

}  // namespace fuseserve::ops::resize
