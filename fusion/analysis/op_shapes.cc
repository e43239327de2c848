#include "fusion/analysis/op_shapes.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <limits>
#include <span>

#include "fusion/analysis/op_kinds.h"

namespace fuseserve::fusion::analysis {
namespace {

constexpr int64_t kSliceToEnd = std::numeric_limits<int64_t>::max();

// While a shape is worked out, -1 stands for a size that needs an unknown of its own.
const Size kOpen = -1;

struct Shape {
  Sizes dims;
  bool has_rank = false;
};

Shape Broadcast(const Shape& a, const Shape& b) {
  Shape result{.dims = Sizes(std::max(a.dims.size(), b.dims.size()), kOpen),
               .has_rank = a.has_rank && b.has_rank};
  for (size_t back = 1; back <= result.dims.size(); ++back) {
    const auto at = [&](const Shape& shape) {
      if (back <= shape.dims.size()) return shape.dims[shape.dims.size() - back];
      return shape.has_rank ? 1 : kOpen;
    };
    const Size left = at(a);
    const Size right = at(b);
    Size& size = result.dims[result.dims.size() - back];
    if (left == right || right == 1 || left.number() > 1) {
      size = left;
    } else if (left == 1 || right.number() > 1) {
      size = right;
    }
  }
  return result;
}

// One op's arguments, and the shape of its result. A shape with nothing in it says nothing.
class ShapeRule {
 public:
  ShapeRule(const Node* node, Shapes& shapes) : node_(node), shapes_(shapes) {}

  Shape Result(size_t index) {
    if (node_->kind() == c10::prim::If) return EitherBranch(index);
    if (node_->kind() == c10::prim::ListUnpack) return Piece();
    if (node_->inputs().empty()) return {};
    if (IsInPlace(node_) || KeepsShape()) return In(0);
    if (IsElementwise(node_) || Is(node_, {"fuseserve::_gated"})) return AllBroadcast();
    if (IsAlwaysView(node_) || Is(node_, kReshapes)) return Viewed();
    if (IsOurs(node_)) return Fused();
    if (Is(node_, {"aten::cat", "aten::stack"})) return Joined();
    if (Is(node_, {"aten::mean", "aten::sum", "aten::var"})) return Reduced();
    for (const auto rule : {&ShapeRule::Multiplied, &ShapeRule::Windowed, &ShapeRule::Made}) {
      if (Shape shape = (this->*rule)(); shape.has_rank || !shape.dims.empty()) return shape;
    }
    return Gathered();
  }

 private:
  Shape ShapeOf(const Value* value) {
    const TensorInfo& info = shapes_.Of(value);
    return {info.dims, info.has_rank};
  }
  Shape In(size_t index) { return ShapeOf(node_->input(index)); }
  std::optional<int64_t> Int(size_t index) { return shapes_.IntOf(node_->input(index)); }
  // The place among the first argument's dims of the dimension that argument `index` names.
  std::optional<size_t> Axis(size_t index) { return shapes_.Of(node_->input(0)).Axis(Int(index)); }

  static Size OrOpen(const std::optional<Size>& size) {
    return size && size->factor() >= 0 ? *size : kOpen;
  }
  static Size Dim(const Shape& shape, size_t back) {
    return back <= shape.dims.size() ? shape.dims[shape.dims.size() - back] : kOpen;
  }
  // `shape` with its last `count` dimensions replaced.
  static Shape WithLast(Shape shape, size_t count, const Sizes& last) {
    shape.dims.erase(shape.dims.end() - std::min(count, shape.dims.size()), shape.dims.end());
    shape.dims.insert(shape.dims.end(), last.begin(), last.end());
    return shape;
  }

  bool KeepsShape() {
    if (Is(node_, {"aten::_native_multi_head_attention"})) return !node_->output(1)->hasUses();
    return Is(node_, kCasts) || Is(node_, {"aten::contiguous",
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
                                           "aten::instance_norm",
                                           "aten::cumsum",
                                           "aten::roll",
                                           "aten::tril",
                                           "aten::triu",
                                           "aten::zeros_like",
                                           "aten::ones_like",
                                           "aten::full_like",
                                           "aten::_transformer_encoder_layer_fwd",
                                           "fuseserve::softmax",
                                           "fuseserve::softplus",
                                           "fuseserve::_group_norm"});
  }

  Shape EitherBranch(size_t index) {
    Shape a = ShapeOf(node_->blocks()[0]->outputs()[index]);
    const Shape b = ShapeOf(node_->blocks()[1]->outputs()[index]);
    if (!a.has_rank || !b.has_rank || a.dims.size() != b.dims.size()) return {};
    for (size_t i = 0; i < a.dims.size(); ++i) {
      if (a.dims[i] != b.dims[i]) a.dims[i] = kOpen;
    }
    return a;
  }

  Shape Piece() {
    const Node* cut = node_->input(0)->node();
    if (!Is(cut, {"aten::split", "aten::chunk", "aten::split_with_sizes"}) ||
        !IsTensor(cut->input(0)) || node_->input(0)->uses().size() != 1) {
      return {};
    }
    const auto axis = shapes_.Of(cut->input(0)).Axis(shapes_.IntOf(cut->input(2)));
    if (!axis) return {};
    Shape shape = ShapeOf(cut->input(0));
    shape.dims[*axis] = kOpen;
    return shape;
  }

  Shape AllBroadcast() {
    Shape shape{.dims = {}, .has_rank = true};
    for (const Value* input : node_->inputs()) {
      if (IsTensor(input)) {
        shape = Broadcast(shape, ShapeOf(input));
      } else if (!IsNone(input) && input->type()->isSubtypeOf(*c10::OptionalType::ofTensor())) {
        shape = Broadcast(shape, {});
      }
    }
    return shape;
  }

  // The sizes that argument `index` lists, with a -1 among them making up `elements`.
  std::optional<Sizes> Listed(size_t index, const std::optional<Size>& elements) {
    const std::optional<SizeList>& list = shapes_.ListOf(node_->input(index));
    if (!list) return std::nullopt;
    Sizes sizes;
    Size known = 1;
    for (const std::optional<Size>& size : *list) {
      sizes.push_back(OrOpen(size));
      if (sizes.back() != kOpen) known = known * sizes.back();
    }
    if (elements && std::ranges::count(sizes, kOpen) == 1 &&
        std::ranges::count(*list, kOpen) == 1) {
      *std::ranges::find(sizes, kOpen) = OrOpen(elements->DividedBy(known));
    }
    return sizes;
  }

  Shape Viewed() {
    Shape x = In(0);
    if (Is(node_, kPermutes)) return Permuted(x);
    if (Is(node_, {"aten::reshape", "aten::view", "aten::_unsafe_view"})) {
      const auto sizes = Listed(1, x.has_rank ? std::optional(ProductOf(x.dims)) : std::nullopt);
      return sizes ? Shape{*sizes, true} : Shape{};
    }
    if (Is(node_, {"aten::expand"})) return Expanded(x);
    if (IsWholeSlice(node_, shapes_)) return x;
    if (node_->inputs().size() < 2) return {};
    if (Is(node_, {"aten::unsqueeze"})) {
      TensorInfo result = shapes_.Of(node_->input(0));
      result.dims.emplace_back(1);
      const std::optional<size_t> axis = result.Axis(Int(1));
      if (!axis) return {};
      x.dims.insert(x.dims.begin() + *axis, 1);
      return x;
    }
    const std::optional<size_t> axis = Axis(1);
    return axis ? ViewedAlong(x, *axis) : Shape{};
  }

  Shape Permuted(const Shape& x) {
    const auto order = shapes_.PermutationOf(node_);
    if (!order) {
      const auto dims =
          Is(node_, {"aten::permute"}) ? shapes_.ListOf(node_->input(1)) : std::nullopt;
      return dims ? Shape{Sizes(dims->size(), kOpen), true} : Shape{};
    }
    Shape shape = x;
    for (size_t i = 0; i < order->size(); ++i) shape.dims[i] = x.dims[(*order)[i]];
    return shape;
  }

  Shape Expanded(const Shape& x) {
    const std::optional<SizeList>& list = shapes_.ListOf(node_->input(1));
    if (!list) return {};
    Shape shape{.dims = {}, .has_rank = true};
    for (const std::optional<Size>& size : *list) {
      shape.dims.push_back(size == -1 ? Dim(x, list->size() - shape.dims.size()) : OrOpen(size));
    }
    return shape;
  }

  Shape ViewedAlong(Shape x, size_t axis) {
    const auto place = x.dims.begin() + axis;
    if (Is(node_, {"aten::select"}) || (Is(node_, {"aten::squeeze"}) && *place == 1)) {
      x.dims.erase(place);
    } else if (Is(node_, {"aten::narrow"})) {
      *place = OrOpen(shapes_.SizeOf(node_->input(3)));
    } else if (Is(node_, {"aten::slice"})) {
      const auto range = place->number()
                             ? SliceRange(node_->inputs().slice(2), place->factor(), shapes_)
                             : std::nullopt;
      *place = range ? range->length : kOpen;
    } else if (Is(node_, {"aten::unfold"})) {
      *place = kOpen;
      x.dims.push_back(OrOpen(shapes_.SizeOf(node_->input(2))));
    } else if (Is(node_, {"aten::unflatten"})) {
      const std::optional<Sizes> sizes = Listed(2, *place);
      if (!sizes) return {};
      x.dims.insert(x.dims.erase(place), sizes->begin(), sizes->end());
    } else if (const auto last = Is(node_, {"aten::flatten"}) ? Axis(2) : std::nullopt;
               last >= axis) {
      const auto end = x.dims.begin() + last.value_or(axis) + 1;
      *place = ProductOf(std::span(place, end));
      x.dims.erase(place + 1, end);
    } else {
      return {};
    }
    return x;
  }

  Shape Joined() {
    const auto parts = ElementsOf(node_->input(0));
    if (!parts || parts->empty()) return {};
    const auto knowledge = [&](const Value* part) {
      return std::pair(shapes_.Of(part).dims.size(), shapes_.Of(part).has_rank);
    };
    TensorInfo joined = shapes_.Of(std::ranges::max(*parts, {}, knowledge));
    int64_t total = 0;
    for (const Value* part : *parts) {
      // `cat` skips an empty vector, whatever the rank of the others.
      const TensorInfo& info = shapes_.Of(part);
      if (info.dims.size() < 2 && (!info.has_rank || info.dims.size() != joined.dims.size())) {
        if (joined.dims.size() < 2) return {};
        total = -1;
        continue;
      }
      const auto size = Int(1) ? info.ConstantSize(Int(1).value_or(0)) : std::nullopt;
      total = size && total >= 0 ? total + *size : -1;
      for (int64_t back = 1; back <= std::ssize(info.dims); ++back) {
        if (info.dims.end()[-back].number()) joined.dims.end()[-back] = info.dims.end()[-back];
      }
    }
    Shape shape{joined.dims, joined.has_rank};
    const bool stacks = Is(node_, {"aten::stack"});
    if (stacks) joined.dims.emplace_back(1);
    const std::optional<size_t> axis = joined.Axis(Int(1));
    if (!axis) return {};
    if (stacks) {
      shape.dims.insert(shape.dims.begin() + *axis, std::ssize(*parts));
    } else {
      shape.dims[*axis] = total;
    }
    return shape;
  }

  Shape Reduced() {
    if (!node_->hasNamedInput("dim") || !node_->hasNamedInput("keepdim")) return {};
    const auto dims = shapes_.IntsOf(node_->namedInput("dim"));
    const auto keeps = torch::jit::constant_as<bool>(node_->namedInput("keepdim"));
    if (!dims || dims->empty() || !keeps) return {};
    Shape x = In(0);
    for (const int64_t dim : *dims) {
      const std::optional<size_t> axis = shapes_.Of(node_->input(0)).Axis(dim);
      if (!axis) return {};
      x.dims[*axis] = *keeps ? 1 : kOpen;
    }
    std::erase(x.dims, kOpen);
    return x;
  }

  Shape Linear() {
    const Shape weight = In(1);
    return weight.dims.size() == 2 && weight.has_rank ? WithLast(In(0), 1, {weight.dims[0]})
                                                      : Shape{};
  }

  Shape Multiplied() {
    if (Is(node_, {"aten::linear"})) return Linear();
    if (Is(node_, {"aten::addmm"})) return {{Dim(In(1), 2), Dim(In(2), 1)}, true};
    if (Is(node_, {"aten::baddbmm"})) return {{Dim(In(1), 3), Dim(In(1), 2), Dim(In(2), 1)}, true};
    if (Is(node_, {"aten::scaled_dot_product_attention"})) {
      const Shape heads = Broadcast(WithLast(In(1), 2, {}), WithLast(In(2), 2, {}));
      // Grouped key heads do not broadcast.
      const bool may_group = torch::jit::constant_as<bool>(node_->input(7)) != false;
      const Shape batch =
          Broadcast(WithLast(In(0), 2, {}), may_group ? WithLast(heads, 1, {1}) : heads);
      return WithLast(batch, 0, {Dim(In(0), 2), Dim(In(2), 1)});
    }
    if (!Is(node_, {"aten::matmul", "aten::mm", "aten::bmm"})) return {};
    const Shape a = In(0);
    const Shape b = In(1);
    if (b.has_rank && b.dims.size() == 2) return WithLast(a, 1, {b.dims[1]});
    if (a.dims.size() < 2 || b.dims.size() < 2) return {};
    return WithLast(Broadcast(WithLast(a, 2, {}), WithLast(b, 2, {})), 0, {Dim(a, 2), Dim(b, 1)});
  }

  Shape Convolved() {
    const Shape weight = In(1);
    if (!weight.has_rank || weight.dims.size() < 3) return {};
    Sizes last(weight.dims.size() - 1, kOpen);
    if (!node_->hasNamedInput("transposed")) {
      last.front() = weight.dims.front();
      return WithLast(In(0), last.size(), last);
    }
    if (torch::jit::constant_as<bool>(node_->namedInput("transposed")) == false) {
      last.front() = weight.dims.front();
    }
    return WithLast({{Dim(In(0), weight.dims.size())}, true}, 0, last);
  }

  // Ops that change the sizes of the last few dimensions.
  Shape Windowed() {
    if (Is(node_, kConvolutions)) return Convolved();
    if (Is(node_, {"aten::max_pool1d", "aten::avg_pool1d", "aten::adaptive_avg_pool1d"})) {
      return WithLast(In(0), 1, {kOpen});
    }
    if (Is(node_,
           {"aten::max_pool2d", "aten::avg_pool2d", "aten::adaptive_avg_pool2d",
            "aten::upsample_nearest2d", "aten::upsample_bilinear2d", "aten::upsample_bicubic2d"})) {
      return WithLast(In(0), 2, {kOpen, kOpen});
    }
    if (!Is(node_, {"aten::pad", "aten::constant_pad_nd"})) return {};
    const std::optional<SizeList>& pads = shapes_.ListOf(node_->input(1));
    if (!pads) return {};
    Shape x = In(0);
    for (size_t i = 0; i < pads->size() && i / 2 < x.dims.size(); ++i) {
      if ((*pads)[i] != 0) x.dims[x.dims.size() - 1 - (i / 2)] = kOpen;
    }
    return x;
  }

  Shape Made() {
    if (Is(node_, {"prim::NumToTensor"})) return {{}, true};
    if (Is(node_, {"aten::tensor"})) {
      return {{}, node_->input(0)->type()->isSubtypeOf(*c10::NumberType::get())};
    }
    if (Is(node_, {"aten::arange"})) {
      return {{node_->hasNamedInput("start") ? kOpen : OrOpen(shapes_.SizeOf(node_->input(0)))},
              true};
    }
    if (!Is(node_,
            {"aten::zeros", "aten::ones", "aten::full", "aten::new_zeros", "aten::new_ones"})) {
      return {};
    }
    const std::optional<Sizes> sizes = Listed(IsTensor(node_->input(0)) ? 1 : 0, std::nullopt);
    return sizes ? Shape{*sizes, true} : Shape{};
  }

  Shape Gathered() {
    if (Is(node_, {"aten::embedding"})) return WithLast(In(1), 0, {Dim(In(0), 1)});
    if (Is(node_, {"aten::gather"})) return In(2);
    if (Is(node_, {"aten::index"})) return Indexed();
    Shape x = In(0);
    if (Is(node_, {"aten::repeat", "aten::tile"})) return Repeated(x);
    const bool repeats = Is(node_, {"aten::repeat_interleave"}) && node_->hasNamedInput("dim");
    if (!repeats && !Is(node_, {"aten::index_select"})) return {};
    const std::optional<size_t> axis = Axis(repeats ? 2 : 1);
    if (!axis) return {};
    const std::optional<int64_t> count = repeats ? Int(1) : std::nullopt;
    x.dims[*axis] = count ? x.dims[*axis] * *count : kOpen;
    return x;
  }

  Shape Repeated(Shape x) {
    const std::optional<Sizes> counts = Listed(1, std::nullopt);
    if (!counts) return {};
    while (x.dims.size() < counts->size()) x.dims.insert(x.dims.begin(), x.has_rank ? 1 : kOpen);
    for (int64_t back = 1; back <= std::ssize(*counts); ++back) {
      Size& size = x.dims.end()[-back];
      const Size& count = counts->end()[-back];
      size = size == kOpen || count == kOpen ? kOpen : size * count;
    }
    x.has_rank |= Is(node_, {"aten::repeat"});
    return x;
  }

  // With integer indices for the first few dimensions.
  Shape Indexed() {
    const auto indices = ElementsOf(node_->input(1));
    Shape x = In(0);
    if (!indices || !x.has_rank || indices->size() > x.dims.size()) return {};
    Shape shape{.dims = {}, .has_rank = true};
    for (const Value* index : *indices) {
      if (shapes_.Of(index).type != at::kLong) return {};
      shape = Broadcast(shape, ShapeOf(index));
    }
    return WithLast(shape, 0, {x.dims.begin() + std::ssize(*indices), x.dims.end()});
  }

  Shape Fused() {
    const auto with = [&](const Shape& shape, const char* name) {
      const Value* other = node_->namedInput(name);
      return IsNone(other) ? shape : Broadcast(shape, ShapeOf(other));
    };
    if (Is(node_, {"fuseserve::linear", "fuseserve::linear_bias_relu",
                   "fuseserve::linear_dropout_softmax"})) {
      return Linear();
    }
    if (Is(node_, {"fuseserve::linear_epilogue", "fuseserve::_low_precision_linear"})) {
      return with(Linear(), "residual");
    }
    if (Is(node_, {"fuseserve::_split_linear"})) {
      const Size features = OrOpen(shapes_.SizeOf(node_->namedInput("features")));
      return with(WithLast(In(0), 1, {features}), "residual");
    }
    if (Is(node_, {"fuseserve::_convolution"})) return with(Convolved(), "residual");
    if (Is(node_, {"fuseserve::_norm", "fuseserve::_add_norm", "fuseserve::_norm_and_cast"})) {
      return with(In(0), "residual");
    }
    if (Is(node_, {"fuseserve::_max_pool", "fuseserve::_resize_table"})) {
      return WithLast(In(0), 2, {kOpen, kOpen});
    }
    if (Is(node_, {"fuseserve::_global_pool"})) return WithLast(In(0), 2, {1, 1});
    if (Is(node_, {"fuseserve::_rotary"})) return Broadcast(In(0), WithLast(In(1), 1, {1}));
    if (!Is(node_, {"fuseserve::_attention"})) return {};
    const Shape q = In(0);
    const Shape v = In(2);
    const Shape batch =
        Broadcast(WithLast(q, 3, {}), Broadcast(WithLast(In(1), 3, {}), WithLast(v, 3, {})));
    const bool has_width = (Dim(q, 2).number() > 1 || Dim(q, 2) == Dim(v, 2)) &&
                           Dim(q, 2) != kOpen && Dim(v, 1) != kOpen;
    return WithLast(batch, 0, {Dim(q, 3), has_width ? Dim(q, 2) * Dim(v, 1) : kOpen});
  }

  const Node* node_;
  Shapes& shapes_;
};

}  // namespace

void InferShape(const Value* value, Shapes& shapes, TensorInfo& info) {
  Shape shape;
  if (const std::optional<at::Tensor> constant = ConstantTensor(value)) {
    shape = {Sizes(constant->sizes().begin(), constant->sizes().end()), true};
  } else if (value->node() != value->owningGraph()->param_node()) {
    shape = ShapeRule(value->node(), shapes).Result(value->offset());
  } else if (const auto rank = value->type()->expectRef<c10::TensorType>().dim()) {
    shape = {Sizes(*rank, kOpen), true};
  }
  for (size_t i = 0; i < shape.dims.size(); ++i) {
    if (shape.dims[i] == kOpen) shape.dims[i] = Size::Unknown(value->unique(), i + 1);
  }
  info.dims = std::move(shape.dims);
  info.has_rank = shape.has_rank;
}

std::optional<Range> SliceRange(at::ArrayRef<const Value*> bounds, int64_t size, Shapes& shapes) {
  const std::optional<int64_t> start = IsNone(bounds[0]) ? 0 : shapes.IntOf(bounds[0]);
  const std::optional<int64_t> end = IsNone(bounds[1]) ? size : shapes.IntOf(bounds[1]);
  const std::optional<int64_t> step = shapes.IntOf(bounds[2]);
  if (!start || !end || !step || *step <= 0) return std::nullopt;
  const auto place = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const int64_t span = place(*end) - place(*start);
  return Range{place(*start), span > 0 ? ((span - 1) / *step) + 1 : 0, *step};
}

bool IsWholeSlice(const Node* node, Shapes& shapes) {
  if (!Is(node, {"aten::slice"}) || !IsTensor(node->input(0)) ||
      shapes.IntOf(node->input(4)) != 1 ||
      !(IsNone(node->input(2)) || shapes.IntOf(node->input(2)) == 0)) {
    return false;
  }
  const TensorInfo& x = shapes.Of(node->input(0));
  const std::optional<size_t> axis = x.Axis(shapes.IntOf(node->input(1)));
  return IsNone(node->input(3)) || shapes.IntOf(node->input(3)) == kSliceToEnd ||
         (axis && shapes.SizeOf(node->input(3)) == x.dims[*axis]);
}

}  // namespace fuseserve::fusion::analysis
