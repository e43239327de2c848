#include "fusion/rules/tables.h"

#include <algorithm>

#include "fusion/rule.h"

namespace fuseserve::fusion::rules {
namespace {

constexpr int64_t kLeastChannels = 32;
// The op multiplies neighbouring channels by zero, so nothing in it may reach infinity.
constexpr double kLargestValue = 1e30;

std::optional<Call> ResizeTable(Match& match) {
  Node* node = match.head();
  const std::optional<at::Tensor> table = ConstantTensor(node->input(0));
  const bool has_scales = !std::ranges::all_of(node->inputs().slice(3), IsNone);
  if (has_scales || node->input(1)->type()->kind() != c10::TypeKind::ListType || !table ||
      table->dim() != 4 || table->scalar_type() != at::kFloat || table->size(1) < kLeastChannels ||
      !table->abs().lt(kLargestValue).all().item<bool>()) {
    return std::nullopt;
  }
  match.KeepsStrides();
  return Call{"fuseserve::_resize_table", {node->input(0), node->input(1), node->input(2)}};
}

}  // namespace

void SpreadTableResizes(Context& context) {
  Apply(context, {"aten::upsample_bicubic2d"}, ResizeTable);
}

}  // namespace fuseserve::fusion::rules
