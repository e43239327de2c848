#include "server/torch/graph/normalise.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/autocast.h>
#include <torch/csrc/jit/passes/canonicalize_graph_fuser_ops.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "common/base/text.h"
#include "fusion/ir.h"
#include "server/torch/graph/markers.h"
#include "server/torch/graph/retarget.h"
#include "server/torch/graph/writes.h"
#include "server/torch/guards/scalar_division.h"

namespace fuseserve::backend::graph {
namespace {

using fusion::Node;
using fusion::Value;

// Each round inlines one level of modules that are called through an interface.
constexpr int kMaxInterfaceDepth = 16;

// NOLINTNEXTLINE(misc-no-recursion): as deep as forks nest.
void InlineCalls(torch::jit::Graph& graph) {
  // Or each callee would first go through passes that cannot see all of its writes.
  const torch::jit::GraphOptimizerEnabledGuard as_written(false);
  torch::jit::Inline(graph);
  for (Node* node : fusion::AllNodes(graph.block())) {
    if (node->kind() == c10::prim::fork) InlineCalls(*node->g(c10::attr::Subgraph));
  }
}

// The values of the attributes that the graph reads and never assigns.
std::unordered_map<Value*, c10::IValue> SettledAttributes(const torch::jit::Module& module) {
  torch::jit::Graph& graph = *ForwardGraph(module);
  std::set<std::string> assigned;
  for (const Node* node : NodesWithForks(graph)) {
    if (node->kind() == c10::prim::SetAttr) assigned.insert(node->s(c10::attr::name));
  }
  std::unordered_map<Value*, c10::IValue> values = {{graph.inputs().front(), module._ivalue()}};
  for (Node* node : fusion::AllNodes(graph.block())) {
    if (node->kind() != c10::prim::GetAttr || assigned.contains(node->s(c10::attr::name))) continue;
    const auto owner = values.find(node->input());
    if (owner == values.end() || !owner->second.isModule()) continue;
    c10::IValue value = owner->second.toObjectRef().getAttr(node->s(c10::attr::name));
    values.emplace(node->output(), std::move(value));
  }
  return values;
}

void InlineInterfaces(const torch::jit::Module& module) {
  for (int depth = 0; depth < kMaxInterfaceDepth; ++depth) {
    bool found = false;
    for (const auto& [value, attribute] : SettledAttributes(module)) {
      if (value->type()->kind() != c10::TypeKind::InterfaceType || !attribute.isModule()) continue;
      value->setType(attribute.type());
      found = true;
    }
    if (!found) return;
    InlineCalls(*ForwardGraph(module));
  }
}

// Decides each branch on a setting, such as `training` or `inplace`. Until then nearly every
// scripted layer seems to write to something.
void ApplySettings(const torch::jit::Module& module) {
  std::shared_ptr<torch::jit::Graph> graph = ForwardGraph(module);
  const auto is_call = [](const Node* node) {
    return node->kind() == c10::prim::CallMethod &&
           node->input(0)->type()->kind() == c10::TypeKind::InterfaceType;
  };
  // A method that was not inlined may assign anything.
  if (std::ranges::none_of(NodesWithForks(*graph), is_call)) {
    for (const auto& [value, attribute] : SettledAttributes(module)) {
      if (!attribute.isScalar() && !attribute.isString() && !attribute.isNone()) continue;
      const torch::jit::WithInsertPoint here(value->node());
      value->replaceAllUsesWith(graph->insertConstant(attribute));
    }
  }
  // The passes below drop dead code, which a write through an alias can look like.
  for (const Writes::Site& site : FindWrites(*graph).sites) InsertPin(site.target, site.node);
  torch::jit::ConstantPropagationImmutableTypes(graph);
  torch::jit::LowerSimpleTuples(graph);
  RemovePins(*graph);
}

// Outside training it returns its argument. That is the commonest of undeclared aliases.
void RemoveDropout(torch::jit::Graph& graph) {
  for (Node* node : fusion::AllNodes(graph.block())) {
    if (fusion::Is(node, {"aten::dropout", "aten::feature_dropout", "aten::alpha_dropout",
                          "aten::feature_alpha_dropout"}) &&
        torch::jit::constant_as<bool>(node->input(2)) == false) {
      node->output()->replaceAllUsesWith(node->input(0));
      node->destroy();
    }
  }
}

// A constant that is written to is state, so it becomes an attribute. What is written to in a way
// that libtorch cannot see is pinned. Its passes, freezing included, are then right about both.
void ExposeWrites(torch::jit::Module& module) {
  torch::jit::Graph& graph = *ForwardGraph(module);
  Writes writes = FindWrites(graph);
  if (!writes.constants.empty()) {
    for (Value* constant : writes.constants) {
      const std::optional<c10::IValue> value = torch::jit::toIValue(constant);
      if (!value || constant->owningGraph() != &graph) continue;
      const std::string name = Cat("_written_constant_", module.type()->numAttributes());
      module.register_attribute(name, c10::unshapedType(constant->type()), *value);
      const torch::jit::WithInsertPoint here(constant->node());
      constant->replaceAllUsesWith(graph.insertGetAttr(graph.inputs().front(), name));
      constant->node()->destroy();
    }
    writes = FindWrites(graph);
  }
  for (Value* value : writes.hidden) {
    Node* maker = value->node();
    InsertPin(value, maker->kind() == c10::prim::Param ? *maker->owningBlock()->nodes().begin()
                                                       : maker->next());
  }
}

}  // namespace

std::shared_ptr<torch::jit::Graph> ForwardGraph(const torch::jit::Module& module) {
  return module.get_method("forward").graph();
}

const c10::FunctionSchema& ForwardSchema(const torch::jit::Module& module) {
  return module.get_method("forward").function().getSchema();
}

void Normalise(torch::jit::Module& module, bool is_torchscript, std::optional<c10::Device> device) {
  const std::shared_ptr<torch::jit::Graph> graph = ForwardGraph(module);
  InlineCalls(*graph);
  InlineInterfaces(module);
  guards::GuardScalarDivision(module);
  ApplySettings(module);
  RemoveDropout(*graph);
  const auto opens_block = [](const Node* node) { return node->kind() == c10::prim::Enter; };
  if (is_torchscript && std::ranges::any_of(fusion::AllNodes(graph->block()), opens_block)) {
    torch::jit::Autocast(graph);
  }
  if (device) RetargetDevices(*graph, *device);
  ExposeWrites(module);
  // As libtorch's default executor does. In a traced file, the 0.5 of `integers * 0.5` is a float64
  // tensor, which would make the result float64 too.
  if (is_torchscript) torch::jit::CanonicalizeOps(graph);
  KeepNumbersOnHost(*graph);
}

}  // namespace fuseserve::backend::graph
