#include "fusion/rules/convolution.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <variant>

#include "fusion/rule.h"
#include "fusion/rules/operands.h"
#include "fusion/weight_copies.h"

namespace fuseserve::fusion::rules {
namespace {

using analysis::Shapes;
using Ints = std::vector<int64_t>;

constexpr const char* kConvolution = "fuseserve::_convolution";
constexpr int64_t kMaxImageChannels = 4;

struct Convolution {
  at::Tensor weight;
  c10::IValue bias;
  Ints stride;
  Ints padding;
  Ints dilation;
  int64_t groups = 1;
};

// A constant argument with one number for each of `count` dimensions. Empty if it is not that.
Ints PerDimension(const Node* node, const char* name, size_t count, Shapes& shapes) {
  const Ints numbers = shapes.IntsOf(node->namedInput(name)).value_or(Ints());
  if (numbers.size() == 1) return Ints(count, numbers.front());
  return numbers.size() == count ? numbers : Ints();
}

// What "valid" or "same" means. Empty if the two sides differ.
Ints NamedPadding(const std::string& name, const Convolution& layer) {
  Ints padding;
  for (size_t dim = 0; dim < layer.dilation.size(); ++dim) {
    const int64_t both =
        name == "same" ? layer.dilation[dim] * (layer.weight.size(dim + 2) - 1) : 0;
    if (both % 2 != 0) return {};
    padding.push_back(both / 2);
  }
  return padding;
}

// The layer, or why it is not one that the op takes.
std::variant<Convolution, std::string> ReadConvolution(const Node* node, Shapes& shapes) {
  const std::optional<at::Tensor> weight = ConstantTensor(node->input(1));
  const std::optional<at::Tensor> bias = ConstantTensor(node->input(2));
  if (!weight || (!bias && !IsNone(node->input(2)))) return "its weights are not constants";
  if (weight->dim() != 3 && weight->dim() != 4) return "it has three dimensions";
  if (!weight->is_floating_point() || weight->scalar_type() == at::kDouble) {
    return std::string("the weights are ") + c10::toString(weight->scalar_type());
  }
  if (node->hasNamedInput("transposed") &&
      torch::jit::constant_as<bool>(node->namedInput("transposed")) != false) {
    return "it is transposed";
  }
  const size_t dims = weight->dim() - 2;
  Convolution layer{.weight = *weight,
                    .bias = bias,
                    .stride = PerDimension(node, "stride", dims, shapes),
                    .padding = PerDimension(node, "padding", dims, shapes),
                    .dilation = PerDimension(node, "dilation", dims, shapes),
                    .groups = shapes.IntOf(node->namedInput("groups")).value_or(0)};
  if (const auto name = torch::jit::toIValue(node->namedInput("padding"));
      name && name->isString()) {
    layer.padding = NamedPadding(name->toStringRef(), layer);
  }
  if (layer.stride.empty() || layer.padding.empty() || layer.dilation.empty() || layer.groups < 1) {
    return "its stride, padding or dilation is not constant and even";
  }
  // The norm would copy its input to have the channels first.
  if (std::ranges::any_of(node->output()->uses(), [](const torch::jit::Use& use) {
        return Is(use.user, {"aten::instance_norm"});
      })) {
    return "the norm after it wants the channels first";
  }
  return layer;
}

struct Nonlinearity {
  std::string name = "none";
  double slope = 0;
};

Nonlinearity TakeNonlinearity(Match& match) {
  Node* node =
      match.Peek({"aten::relu", "aten::silu", "aten::gelu", "aten::relu6", "aten::hardtanh",
                  "aten::leaky_relu", "aten::sigmoid", "aten::hardswish", "aten::hardsigmoid"});
  if (node == nullptr) return {};
  Nonlinearity found{.name = node->kind().toUnqualString()};
  if (IsInPlace(node)) found.name.pop_back();
  if (Is(node, {"aten::gelu"})) {
    found.name = ActivationOf(node).value_or("");
  } else if (Is(node, {"aten::hardtanh"})) {
    found.name =
        ConstantNumber(node->input(1)) == 0 && ConstantNumber(node->input(2)) == 6 ? "relu6" : "";
  } else if (Is(node, {"aten::leaky_relu"})) {
    const std::optional<double> slope = ConstantNumber(node->input(1));
    found = {.name = slope ? "leaky_relu" : "", .slope = slope.value_or(0)};
  }
  if (found.name.empty()) return {};
  match.Extend(node);
  return found;
}

Value* TakeResidual(Match& match) {
  Node* sum = match.Peek({"aten::add"});
  Value* other = sum != nullptr ? OtherOperand(sum, match.result()) : nullptr;
  if (other == nullptr || other == match.result() || IsInPlace(sum) ||
      match.shapes().Of(other).dims.empty()) {
    return nullptr;
  }
  match.Extend(sum);
  return other;
}

// With the layout that the op reads. Only a GPU gains by it in one dimension or depthwise.
at::Tensor LaidOut(const Convolution& layer) {
  const at::Tensor& weight = layer.weight;
  if (!weight.is_cuda()) {
    return weight.dim() == 4 ? weight.contiguous(at::MemoryFormat::ChannelsLast) : weight;
  }
  const int64_t innermost = layer.groups > 1 && weight.size(1) == 1 ? 0 : 1;
  return weight.movedim(innermost, -1).contiguous().movedim(-1, innermost);
}

// Takes zeros that are put evenly around the input, and returns the input without them.
Value* TakePadding(Value* x, Ints& padding, Match& match) {
  Node* pad = x->node();
  if (!Is(pad, {"aten::pad", "aten::constant_pad_nd"}) || x->uses().size() != 1 ||
      (pad->hasNamedInput("mode") &&
       torch::jit::constant_as<std::string>(pad->input(2)) != "constant") ||
      (!IsNone(pad->inputs().back()) && ConstantNumber(pad->inputs().back()) != 0)) {
    return x;
  }
  const Ints sides = match.shapes().IntsOf(pad->input(1)).value_or(Ints());
  Ints wider = padding;
  if (sides.size() != 2 * wider.size()) return x;
  for (size_t i = 0; i < wider.size(); ++i) {
    if (sides[2 * i] != sides[(2 * i) + 1] || sides[2 * i] < 0) return x;
    wider[wider.size() - 1 - i] += sides[2 * i];
  }
  padding = wider;
  match.Include(pad);
  return pad->input(0);
}

std::optional<Call> Fused(Match& match, WeightCopies& copies) {
  const auto read = ReadConvolution(match.head(), match.shapes());
  const Convolution* layer = std::get_if<Convolution>(&read);
  if (layer == nullptr) return std::nullopt;
  Ints padding = layer->padding;
  Value* x = TakePadding(match.head()->input(0), padding, match);
  Value* residual = TakeResidual(match);
  const Nonlinearity activation = TakeNonlinearity(match);
  const bool residual_last = residual == nullptr && (residual = TakeResidual(match)) != nullptr;
  const at::Tensor weight = copies.Get({layer->weight}, [&] { return LaidOut(*layer); });
  return Call{kConvolution,
              {x, weight, layer->bias,
               residual != nullptr ? torch::jit::NamedValue(residual) : c10::IValue(),
               c10::IValue(layer->stride), c10::IValue(padding), c10::IValue(layer->dilation),
               layer->groups, activation.name, activation.slope, residual_last}};
}

// Where the residual is a bare convolution, its bias joins the other's, which saves a pass.
std::optional<Call> SharedBias(Match& match) {
  Node* main = match.head();
  Node* side = main->namedInput("residual")->node();
  if (!Is(side, {kConvolution}) || side->output()->uses().size() != 1 ||
      !IsNone(side->namedInput("residual")) ||
      torch::jit::constant_as<std::string>(side->namedInput("activation")) != "none" ||
      torch::jit::constant_as<bool>(main->namedInput("residual_last")) != false) {
    return std::nullopt;
  }
  const std::optional<at::Tensor> own = ConstantTensor(main->input(2));
  const std::optional<at::Tensor> other = ConstantTensor(side->input(2));
  if (!own || !other || own->sizes() != other->sizes() || own->dtype() != other->dtype() ||
      match.shapes().Of(main->input(1)).rank() != match.shapes().Of(side->input(1)).rank()) {
    return std::nullopt;
  }
  match.Include(side);
  return Call::Emitted(kConvolution, [=, sum = own->add(*other)](const Emitter& emit) {
    Arguments bare(side->inputs().begin(), side->inputs().end());
    bare[2] = c10::IValue();
    Arguments arguments(main->inputs().begin(), main->inputs().end());
    arguments[2] = sum;
    arguments[3] = emit(kConvolution, bare);
    return emit(kConvolution, arguments);
  });
}

std::optional<Call> MaxPool(Match& match) {
  Node* node = match.head();
  Shapes& shapes = match.shapes();
  const Ints window = PerDimension(node, "kernel_size", 2, shapes);
  const bool has_no_stride = shapes.IntsOf(node->namedInput("stride")) == Ints();
  const Ints stride = has_no_stride ? window : PerDimension(node, "stride", 2, shapes);
  const Ints padding = PerDimension(node, "padding", 2, shapes);
  if (window.empty() || stride.empty() || padding.empty() ||
      PerDimension(node, "dilation", 2, shapes) != Ints{1, 1} ||
      torch::jit::constant_as<bool>(node->namedInput("ceil_mode")) != false) {
    return std::nullopt;
  }
  return Call{"fuseserve::_max_pool",
              {node->input(0), c10::IValue(window), c10::IValue(stride), c10::IValue(padding)}};
}

std::optional<Call> GlobalPool(Match& match) {
  if (PerDimension(match.head(), "output_size", 2, match.shapes()) != Ints{1, 1})
    return std::nullopt;
  return Call{"fuseserve::_global_pool", {match.head()->input(0)}};
}

std::optional<Call> GroupNorm(Match& match) {
  Call call{"fuseserve::_group_norm", {}};
  call.arguments.assign(match.head()->inputs().begin(), match.head()->inputs().begin() + 5);
  const Nonlinearity activation = TakeNonlinearity(match);
  call.arguments.insert(call.arguments.end(), {activation.name, activation.slope});
  return call;
}

// For the other convolutions. On a GPU, ATen adds a convolution's bias in a pass of its own. That
// pass can do the ReLU too.
std::optional<Call> ConvolutionRelu(Match& match) {
  Node* conv = match.head();
  const std::optional<at::Tensor> weight = ConstantTensor(conv->input(1));
  const std::optional<at::Tensor> bias = ConstantTensor(conv->input(2));
  if (!weight || !bias || !bias->is_cuda() || !bias->is_floating_point()) return std::nullopt;
  match.KeepsStrides();
  if (Node* sum = match.Take({"aten::add"})) {
    Value* residual = OtherOperand(sum, conv->output());
    if (residual == nullptr || residual == conv->output() || !IsTensor(residual) ||
        (IsInPlace(sum) && sum->input(0) == residual)) {
      return std::nullopt;
    }
    match.Then({sum->kind().toQualString(), {residual}});
  }
  if (match.Take({"aten::relu"}) == nullptr) return std::nullopt;

  std::vector<int64_t> per_channel(weight->dim() - 1, 1);
  per_channel.front() = -1;
  const auto half =
      bias->scalar_type() == at::kFloat ? HalfType(match.options().precision) : std::nullopt;
  const at::ScalarType type = half.value_or(bias->scalar_type());
  match.Then({"fuseserve::bias_relu", {bias->reshape(per_channel).to(type)}});
  Call call{conv->kind().toQualString(), {}};
  call.arguments.assign(conv->inputs().begin(), conv->inputs().end());
  call.arguments[2] = c10::IValue();
  return call;
}

std::optional<Call> Patches(Match& match, WeightCopies& copies) {
  const auto read = ReadConvolution(match.head(), match.shapes());
  const Convolution* layer = std::get_if<Convolution>(&read);
  if (layer == nullptr || layer->groups != 1 ||
      layer->weight.sizes().slice(2).vec() != layer->stride ||
      std::ranges::max(layer->stride) == 1 || std::ranges::max(layer->padding) != 0 ||
      std::ranges::max(layer->dilation) != 1) {
    return std::nullopt;
  }
  // An activation is better fused with the convolution.
  if (Match longer = match; TakeNonlinearity(longer).name != "none") return std::nullopt;
  // An image comes with its few channels first, and a feature map with its many last.
  const bool channels_last = layer->weight.size(1) > kMaxImageChannels;
  const at::Tensor matrix = copies.Get({layer->weight}, [&] {
    return (channels_last ? layer->weight.movedim(1, -1) : layer->weight).flatten(1).contiguous();
  });
  const bool is_lowered =
      matrix.scalar_type() == at::kFloat && matrix.device() == match.options().device;
  const auto half = is_lowered ? HalfType(match.options().precision) : std::nullopt;
  return Call::Emitted("aten::linear", [=, x = match.head()->input(0),
                                        layer = *layer](const Emitter& emit) {
    const int64_t dims = std::ssize(layer.stride);
    Value* patches = x;
    for (const int64_t size : layer.stride)
      patches = emit("aten::unfold", {patches, -dims, size, size});
    patches = emit("aten::movedim", {patches, -(2 * dims) - 1, channels_last ? -1 : -dims - 1});
    if (half) {
      patches = emit("aten::to", {patches, *half},
                     {{"memory_format", c10::IValue(at::MemoryFormat::Contiguous)}});
    }
    Value* rows = emit("aten::flatten", {patches, -dims - 1});
    return emit("aten::movedim", {emit("aten::linear", {rows, matrix, layer.bias}), -1, -dims - 1});
  });
}

}  // namespace

void TurnPatchesIntoProducts(Context& context) {
  WeightCopies copies;
  Apply(context, kConvolutions, [&](Match& match) { return Patches(match, copies); });
}

void FuseConvolutions(Context& context) {
  WeightCopies copies;
  Apply(context, kConvolutions, [&](Match& match) { return Fused(match, copies); });
  Apply(context, {kConvolution}, SharedBias);
  Apply(context, kConvolutions, ConvolutionRelu);
  Apply(context, {"aten::max_pool2d"}, MaxPool);
  Apply(context, {"aten::adaptive_avg_pool2d"}, GlobalPool);
  Apply(context, {"aten::group_norm"}, GroupNorm);
}

std::string WhyNotConvolution(Node* node, Shapes& shapes) {
  const auto read = ReadConvolution(node, shapes);
  const std::string* reason = std::get_if<std::string>(&read);
  return reason != nullptr ? *reason : "";
}

}  // namespace fuseserve::fusion::rules
