#include "fusion/analysis/op_types.h"

#include <ATen/native/TypeProperties.h>
#include <torch/csrc/jit/ir/constants.h>

#include "fusion/analysis/op_kinds.h"

namespace fuseserve::fusion::analysis {
namespace {

using Type = std::optional<at::ScalarType>;

// Promotion throws for some of the rest, such as float8.
Type IfOrdinary(Type type) {
  const bool is_ordinary =
      type && (c10::isIntegralType(*type, /*includeBool=*/true) || type == at::kFloat ||
               type == at::kDouble || type == at::kHalf || type == at::kBFloat16);
  return is_ordinary && !c10::isBarebonesUnsignedType(*type) ? type : std::nullopt;
}

Type TypeOfNumber(const Value* value) {
  switch (value->type()->kind()) {
    case c10::TypeKind::IntType:
      return at::kLong;
    case c10::TypeKind::FloatType:
      return at::kFloat;
    case c10::TypeKind::BoolType:
      return at::kBool;
    default:
      return std::nullopt;
  }
}

void TakeTypeOf(const TensorInfo& other, TensorInfo& info) {
  info.type = other.type;
  info.may_be_lowered = other.may_be_lowered;
  info.device = other.device;
}

// The type of an element-wise result. Tensors with dimensions outrank those without, and those
// outrank numbers.
void Promote(const std::vector<const Value*>& operands, Shapes& shapes, TensorInfo& info) {
  at::native::ResultTypeState state;
  const auto raise = [](at::ScalarType& slot, at::ScalarType type) {
    slot = slot == at::ScalarType::Undefined ? type : c10::promoteTypes(slot, type);
  };
  Type doubtful;  // Of the tensors that may or may not have dimensions.
  bool is_known = true;
  bool is_surely_wide = false;
  bool has_lowered = false;
  for (const Value* operand : operands) {
    const TensorInfo& x = shapes.Of(operand);
    const Type type = IsTensor(operand) ? x.type : TypeOfNumber(operand);
    // A CPU tensor with no dimensions goes with any device.
    if (x.device && (!x.dims.empty() || !x.device->is_cpu())) info.device = x.device;
    is_known &= type.has_value();
    if (!type) continue;
    const std::optional<at::Tensor> constant = ConstantTensor(operand);
    if (!IsTensor(operand) || (constant && constant->unsafeGetTensorImpl()->is_wrapped_number())) {
      raise(state.wrappedResult, c10::isFloatingType(*type) ? at::kFloat : *type);
      continue;
    }
    has_lowered |= x.is_floating() && x.may_be_lowered;
    is_surely_wide |= x.type == at::kFloat && !x.may_be_lowered && !x.dims.empty();
    if (x.has_rank || !x.dims.empty()) {
      raise(x.dims.empty() ? state.zeroResult : state.dimResult, *type);
    } else {
      is_known &= doubtful.value_or(*type) == *type;
      doubtful = type;
    }
  }
  if (!is_known) return;
  at::native::ResultTypeState other = state;
  if (doubtful) {
    raise(state.dimResult, *doubtful);
    raise(other.zeroResult, *doubtful);
  }
  const at::ScalarType type = at::native::result_type(state);
  if (type == at::native::result_type(other)) info.type = type;
  info.may_be_lowered = has_lowered && !is_surely_wide;
}

void OfElementwise(const Node* node, Shapes& shapes, TensorInfo& info) {
  std::vector<const Value*> operands;
  const auto& arguments = node->schema().arguments();
  for (size_t i = Is(node, {"aten::where"}) ? 1 : 0; i < arguments.size(); ++i) {
    const std::string& name = arguments[i].name();
    const bool is_bound = Is(node, {"aten::clamp", "aten::clamp_min"});
    if ((i == 0 || name == "self" || name == "other" || name == "exponent" || is_bound) &&
        !IsNone(node->input(i))) {
      operands.push_back(node->input(i));
    }
  }
  Promote(operands, shapes, info);
  if (Is(node, kBooleanOps)) {
    info.type = at::kBool;
  } else if (info.type == at::kBool && Is(node, {"aten::square", "aten::pow"})) {
    info.type.reset();
  } else if (Is(node, kFloatingOps) && info.type && !info.is_floating()) {
    const Value* rounding =
        node->hasNamedInput("rounding_mode") ? node->namedInput("rounding_mode") : nullptr;
    if (rounding == nullptr || IsNone(rounding)) {
      info.type = at::kFloat;
    } else if (rounding->type()->kind() != c10::TypeKind::StringType) {
      info.type.reset();
    }
  }
}

// Applies the op's `dtype` and `device` arguments, where it has them and they are given.
void ApplyOptions(const Node* node, Shapes& shapes, TensorInfo& info) {
  const auto given = [&](const char* name) {
    return node->hasNamedInput(name) && !IsNone(node->namedInput(name)) ? node->namedInput(name)
                                                                        : nullptr;
  };
  if (const Value* dtype = given("dtype")) {
    const std::optional<int64_t> code = shapes.IntOf(dtype);
    const bool is_copied = Is(dtype->node(), {"prim::dtype"});
    const TensorInfo& source = shapes.Of(is_copied ? dtype->node()->input(0) : dtype);
    const bool is_valid = code && *code >= 0 && *code < static_cast<int>(at::ScalarType::Undefined);
    info.type = is_valid ? IfOrdinary(static_cast<at::ScalarType>(*code)) : source.type;
    info.may_be_lowered = is_copied && source.may_be_lowered;
  }
  if (const Value* device = given("device")) {
    const std::optional<c10::IValue> constant = torch::jit::toIValue(device);
    info.device.reset();
    if (constant && constant->isDevice()) info.device = constant->toDevice();
    if (Is(device->node(), {"prim::device"}))
      info.device = shapes.Of(device->node()->input(0)).device;
  }
}

bool IsFactory(const Node* node) {
  return Is(node, {"aten::arange", "aten::zeros", "aten::ones", "aten::full", "aten::tensor",
                   "prim::NumToTensor"});
}

void OfFactory(const Node* node, Shapes& shapes, TensorInfo& info) {
  info.device = c10::kCPU;
  info.may_be_lowered = false;
  if (Is(node, {"aten::zeros", "aten::ones"})) {
    info.type = at::kFloat;
  } else if (Is(node, {"aten::arange", "prim::NumToTensor"}) &&
             TypeOfNumber(node->input(0)) == at::kLong && !node->hasNamedInput("start")) {
    info.type = at::kLong;
  }
  if (node->maybeSchema() != nullptr) ApplyOptions(node, shapes, info);
}

bool KeepsType(const Node* node, Shapes& shapes) {
  if (Is(node, {"aten::sum", "aten::cumsum"})) return shapes.Of(node->input(0)).is_floating();
  if (Is(node, {"aten::view"})) return !node->hasNamedInput("dtype");
  return IsInPlace(node) || IsAlwaysView(node) || Is(node, kReshapes) || Is(node, kCasts) ||
         Is(node, {"aten::contiguous",
                   "aten::clone",
                   "aten::detach",
                   "aten::alias",
                   "aten::dropout",
                   "aten::softmax",
                   "aten::log_softmax",
                   "aten::layer_norm",
                   "aten::rms_norm",
                   "aten::batch_norm",
                   "aten::group_norm",
                   "aten::mean",
                   "aten::var",
                   "aten::roll",
                   "aten::tril",
                   "aten::triu",
                   "aten::pad",
                   "aten::zeros_like",
                   "aten::ones_like",
                   "aten::full_like",
                   "aten::new_zeros",
                   "aten::new_ones",
                   "aten::embedding",
                   "aten::gather",
                   "aten::index",
                   "aten::index_select",
                   "aten::repeat",
                   "aten::tile",
                   "aten::repeat_interleave",
                   "aten::max_pool2d",
                   "aten::avg_pool2d",
                   "aten::adaptive_avg_pool2d",
                   "aten::upsample_nearest2d",
                   "aten::upsample_bilinear2d",
                   "aten::upsample_bicubic2d",
                   "fuseserve::softmax",
                   "fuseserve::softplus",
                   "fuseserve::_rotary",
                   "fuseserve::_max_pool",
                   "fuseserve::_global_pool",
                   "fuseserve::_resize_table",
                   "fuseserve::_group_norm"});
}

bool IsProduct(const Node* node) {
  return Is(node, kConvolutions) ||
         Is(node, {"aten::linear", "aten::matmul", "aten::mm", "aten::bmm", "aten::addmm",
                   "aten::baddbmm", "aten::scaled_dot_product_attention",
                   "aten::_native_multi_head_attention", "aten::_transformer_encoder_layer_fwd",
                   "fuseserve::linear", "fuseserve::linear_bias_relu", "fuseserve::linear_epilogue",
                   "fuseserve::_convolution", "fuseserve::_attention"});
}

// A fused op's residual may widen its result.
void CheckResidual(const Node* node, Shapes& shapes, TensorInfo& info) {
  if (!node->hasNamedInput("residual") || IsNone(node->namedInput("residual"))) return;
  const TensorInfo& residual = shapes.Of(node->namedInput("residual"));
  if (residual.type != info.type) info.type.reset();
  info.may_be_lowered &= residual.may_be_lowered || residual.dims.empty();
}

void OfOp(const Value* value, Shapes& shapes, TensorInfo& info) {
  const Node* node = value->node();
  if (IsFactory(node)) return OfFactory(node, shapes, info);
  if (Is(node, kCasts) && node->hasNamedInput("other")) {
    TakeTypeOf(shapes.Of(node->input(1)), info);
  } else if (KeepsType(node, shapes) && IsTensor(node->input(0))) {
    TakeTypeOf(shapes.Of(node->input(0)), info);
    if (!IsInPlace(node)) ApplyOptions(node, shapes, info);
  } else if (IsElementwise(node)) {
    OfElementwise(node, shapes, info);
  } else if (IsProduct(node)) {
    const TensorInfo& weight = shapes.Of(node->input(1));
    TakeTypeOf(weight.type ? weight : shapes.Of(node->input(0)), info);
    info.may_be_lowered = true;
    CheckResidual(node, shapes, info);
  } else if (Is(node, {"fuseserve::_norm", "fuseserve::_add_norm", "fuseserve::_norm_and_cast"})) {
    TakeTypeOf(shapes.Of(node->input(0)), info);
    CheckResidual(node, shapes, info);
    const size_t with_dtype = Is(node, {"fuseserve::_norm_and_cast"}) ? 1 : 0;
    if (value->offset() == with_dtype) ApplyOptions(node, shapes, info);
  } else if (Is(node, {"fuseserve::_gated", "fuseserve::bias_relu"})) {
    Promote({node->input(0), node->input(1)}, shapes, info);
  } else if (Is(node, {"aten::cat", "aten::stack"})) {
    if (const auto parts = ElementsOf(node->input(0)); parts && !parts->empty()) {
      Promote({parts->begin(), parts->end()}, shapes, info);
    }
  } else if (node->kind() == c10::prim::ListUnpack && node->input(0)->uses().size() == 1) {
    const Node* cut = node->input(0)->node();
    if (Is(cut, {"aten::split", "aten::chunk", "aten::split_with_sizes", "aten::unbind"})) {
      TakeTypeOf(shapes.Of(cut->input(0)), info);
    }
  }
}

}  // namespace

void InferType(const Value* value, Shapes& shapes, c10::Device input_device, TensorInfo& info) {
  const Node* node = value->node();
  if (const std::optional<at::Tensor> constant = ConstantTensor(value)) {
    info.type = IfOrdinary(constant->scalar_type());
    info.may_be_lowered = false;
    info.device = constant->device();
  } else if (node == value->owningGraph()->param_node()) {
    info.type = IfOrdinary(value->type()->expectRef<c10::TensorType>().scalarType());
    info.may_be_lowered = false;
    info.device = input_device;
  } else if (node->kind() == c10::prim::If) {
    const TensorInfo& a = shapes.Of(node->blocks()[0]->outputs()[value->offset()]);
    const TensorInfo& b = shapes.Of(node->blocks()[1]->outputs()[value->offset()]);
    if (a.type == b.type) info.type = a.type;
    if (a.device == b.device) info.device = a.device;
  } else if (!node->inputs().empty()) {
    OfOp(value, shapes, info);
  }
  // "cuda" with no index is the device that the model runs on.
  if (info.device && !info.device->has_index() && info.device->type() == input_device.type()) {
    info.device = input_device;
  }
}

}  // namespace fuseserve::fusion::analysis
