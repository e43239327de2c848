#include "fusion/analysis/op_kinds.h"

namespace fuseserve::fusion::analysis {

bool IsOurs(const Node* node) {
  return std::string_view(node->kind().toQualString()).starts_with("fuseserve::");
}

bool IsElementwise(const Node* node) {
  // These names also have overloads on numbers and lists, and `where` one that finds indices.
  return node->outputs().size() == 1 && IsTensor(node->outputs().front()) &&
         (Is(node, kPromotingOps) || Is(node, kFloatingOps) || Is(node, kBooleanOps));
}

bool IsAlwaysView(const Node* node) {
  return !IsInPlace(node) && !node->inputs().empty() && IsTensor(node->input(0)) &&
         (Is(node, kPermutes) ||
          Is(node, {"aten::slice", "aten::narrow", "aten::select", "aten::unsqueeze",
                    "aten::squeeze", "aten::expand", "aten::unflatten", "aten::unfold"}));
}

bool MakesFreshTensor(const Node* node) {
  if (IsInPlace(node)) return false;
  return IsOurs(node) || IsElementwise(node) || Is(node, kConvolutions) ||
         Is(node, {"aten::linear",
                   "aten::matmul",
                   "aten::mm",
                   "aten::bmm",
                   "aten::addmm",
                   "aten::baddbmm",
                   "aten::layer_norm",
                   "aten::rms_norm",
                   "aten::group_norm",
                   "aten::batch_norm",
                   "aten::softmax",
                   "aten::log_softmax",
                   "aten::embedding",
                   "aten::gather",
                   "aten::index_select",
                   "aten::cat",
                   "aten::stack",
                   "aten::clone",
                   "aten::mean",
                   "aten::sum",
                   "aten::var",
                   "aten::cumsum",
                   "aten::logsumexp",
                   "aten::arange",
                   "aten::zeros",
                   "aten::ones",
                   "aten::full",
                   "aten::zeros_like",
                   "aten::ones_like",
                   "aten::full_like",
                   "aten::new_zeros",
                   "aten::new_ones",
                   "aten::tensor",
                   "aten::max_pool2d",
                   "aten::avg_pool2d",
                   "aten::adaptive_avg_pool2d",
                   "aten::repeat",
                   "aten::_to_copy",
                   "aten::upsample_bicubic2d",
                   "aten::repeat_interleave",
                   "prim::NumToTensor",
                   "aten::scaled_dot_product_attention",
                   "aten::_native_multi_head_attention",
                   "aten::_transformer_encoder_layer_fwd"});
}

bool IsPure(const Node* node) {
  if (IsInPlace(node)) return false;
  if (IsOurs(node)) return Is(node, {"fuseserve::_mask_summary"});
  // One may update its statistics, and the other may draw random numbers.
  if (Is(node, {"aten::batch_norm", "aten::scaled_dot_product_attention"})) return false;
  return MakesFreshTensor(node) || IsAlwaysView(node) || Is(node, kReshapes) || Is(node, kCasts) ||
         Is(node, {"aten::size", "aten::dim", "aten::Int", "aten::contiguous", "aten::index"});
}

bool HidesStrides(const Node* node) {
  if (IsOurs(node)) {
    return !Is(node, {"fuseserve::softplus", "fuseserve::bias_relu", "fuseserve::_convolution",
                      "fuseserve::_max_pool", "fuseserve::_global_pool", "fuseserve::_group_norm",
                      "fuseserve::_resize_table"});
  }
  return Is(node, {"aten::linear", "aten::mm", "aten::bmm", "aten::addmm", "aten::layer_norm",
                   "aten::softmax", "aten::embedding", "aten::size", "aten::dim"});
}

}  // namespace fuseserve::fusion::analysis
