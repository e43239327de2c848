#include "server/torch/graph/retarget.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <unordered_set>

#include "fusion/analysis/aliases.h"
#include "fusion/ir.h"

namespace fuseserve::backend::graph {
namespace {

using fusion::Node;
using fusion::Value;

std::optional<c10::Device> DeviceNamedBy(const Value* value) {
  if (value->type()->kind() != c10::TypeKind::DeviceObjType) return std::nullopt;
  return torch::jit::constant_as<c10::Device>(value);
}

// The values that the code as written keeps on the CPU. All others are where the inputs are.
class HostValues {
 public:
  explicit HostValues(const std::vector<Node*>& nodes) {
    for (const Node* node : nodes) {
      if (MakesOnHost(node)) values_.insert(node->outputs().begin(), node->outputs().end());
    }
  }

  [[nodiscard]] bool Has(const Value* value) const { return values_.contains(value); }

 private:
  [[nodiscard]] bool MakesOnHost(const Node* node) const {
    if (node->kind() == c10::prim::Constant) {
      const std::optional<c10::Device> device = DeviceNamedBy(node->output());
      return device && device->is_cpu();
    }
    const bool copies_device = fusion::Is(node, {"aten::to", "aten::type_as"});
    for (const Value* input : node->inputs().slice(copies_device ? 1 : 0)) {
      if (input->type()->kind() == c10::TypeKind::DeviceObjType ||
          (copies_device && fusion::IsTensor(input))) {
        return Has(input);
      }
    }
    bool any = false;
    for (const Value* input : node->inputs()) {
      if (!fusion::IsTensor(input) && !input->type()->isSubtypeOf(*c10::ListType::ofTensors())) {
        continue;
      }
      // A constant goes with whatever it meets.
      if (!Has(input) && input->node()->kind() != c10::prim::Constant) return false;
      any |= Has(input);
    }
    return any;
  }

  std::unordered_set<const Value*> values_;
};

// Those whose source or result may be written to.
std::vector<Node*> MovesThatMustCopy(torch::jit::Graph& graph, c10::Device device) {
  std::vector<Node*> nodes = fusion::AllNodes(graph.block());
  const HostValues host(nodes);
  // In a trace from the CPU, a move to the CPU was no move.
  const bool names_gpu = std::ranges::any_of(nodes, [](const Node* node) {
    return node->kind() == c10::prim::Constant &&
           DeviceNamedBy(node->output()).value_or(c10::kCPU).is_cuda();
  });
  std::erase_if(nodes, [&](const Node* node) {
    if (!fusion::Is(node, {"aten::to", "aten::type_as"})) return true;
    const bool from_host = host.Has(node->input(0));
    if (from_host == host.Has(node->output())) return true;
    if (from_host) return !names_gpu && !device.is_cuda();
    // torch.tensor is traced as a constant that moves to the CPU, where it already was.
    return !names_gpu || node->input(0)->node()->kind() == c10::prim::Constant;
  });
  if (nodes.empty()) return nodes;
  const fusion::analysis::Aliases aliases(graph);
  std::erase_if(nodes, [&](const Node* node) {
    return aliases.IsNeverWritten(node->input(0)) && aliases.IsNeverWritten(node->output());
  });
  return nodes;
}

}  // namespace

void RetargetDevices(torch::jit::Graph& graph, c10::Device device) {
  for (Node* move : MovesThatMustCopy(graph, device)) {
    const torch::jit::WithInsertPoint after(move->next());
    Value* copy = graph.insert(c10::aten::clone, {move->output()});
    move->output()->replaceAllUsesAfterNodeWith(copy->node(), copy);
  }
  for (Node* node : fusion::AllNodes(graph.block())) {
    if (node->kind() == c10::prim::Constant &&
        node->output()->type()->kind() == c10::TypeKind::DeviceObjType &&
        node->s(c10::attr::value) != "meta") {
      node->s_(c10::attr::value, device.str());
    }
  }
}

void KeepNumbersOnHost(torch::jit::Graph& graph) {
  for (Node* node : fusion::AllNodes(graph.block())) {
    if (!fusion::Is(node, {"aten::add", "aten::sub", "aten::mul", "aten::div", "aten::floor_divide",
                           "aten::remainder", "aten::Int", "aten::ScalarImplicit"})) {
      continue;
    }
    for (size_t i = fusion::IsInPlace(node) ? 1 : 0; i < node->inputs().size(); ++i) {
      const std::optional<at::Tensor> number = fusion::ConstantTensor(node->input(i));
      if (number && number->dim() == 0 && !number->is_cpu()) {
        fusion::SetConstantInput(node, i, number->cpu());
      }
    }
  }
}

}  // namespace fuseserve::backend::graph
