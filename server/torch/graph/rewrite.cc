#include "server/torch/graph/rewrite.h"

#include <torch/csrc/jit/passes/freeze_module.h>

#include <algorithm>

#include "fusion/fuse.h"
#include "fusion/ir.h"
#include "server/torch/graph/folds.h"
#include "server/torch/graph/markers.h"
#include "server/torch/graph/normalise.h"
#include "server/torch/program/tensors.h"

namespace fuseserve::backend::graph {
namespace {

using fusion::Node;

constexpr std::string_view kFoldPass = "folds";

// The signature holds for every request, so passes may rely on its ranks and types.
void DeclareInputs(const Runnable& runnable, const std::vector<TensorSignature>& inputs) {
  for (size_t i = 1; i < runnable.graph->inputs().size(); ++i) {
    torch::jit::Value* value = runnable.graph->inputs()[i];
    const std::optional<size_t> index = runnable.binding.OnlyInputOf(i - 1);
    if (!index || !fusion::IsTensor(value) || inputs[*index].optional) continue;
    const TensorSignature& input = inputs[*index];
    c10::TensorTypePtr type = c10::TensorType::get();
    if (input.shape) type = type->withDim(input.shape->size());
    if (input.type != DataType::kAny) type = type->withScalarType(TorchType(input.type));
    value->setType(type);
  }
}

// The module's code outlives it, and would keep alive every weight that a pass replaces.
void Empty(torch::jit::Graph& graph) {
  while (!graph.outputs().empty()) graph.eraseOutput(0);
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    node.destroyCurrent();
  }
}

std::vector<Node*> ConvolutionsOf(const Runnable& runnable) {
  std::vector<Node*> nodes = fusion::AllNodes(runnable.graph->block());
  std::erase_if(nodes, [](const Node* node) { return !IsConvolution(node); });
  return nodes;
}

// The kinds of all the ops that a node's arguments come from.
std::multiset<c10::Symbol> Ancestry(Node* node) {
  std::multiset<c10::Symbol> kinds;
  std::set<const Node*> seen;
  for (std::vector<Node*> pending = {node}; !pending.empty();) {
    Node* next = pending.back();
    pending.pop_back();
    if (next == nullptr || next->kind() == c10::prim::Constant || !seen.insert(next).second)
      continue;
    kinds.insert(next->kind());
    for (torch::jit::Value* input : next->inputs()) pending.push_back(input->node());
    for (torch::jit::Block* block : next->blocks()) pending.push_back(block->return_node());
    pending.push_back(next->owningBlock()->owningNode());
  }
  return kinds;
}

bool IsSameConvolution(Node* before, Node* after) {
  const auto weight = [](const Node* node) {
    return fusion::ConstantTensor(node->input(1)).value_or(at::Tensor());
  };
  return weight(before).is_same(weight(after)) && Ancestry(before) == Ancestry(after);
}

}  // namespace

Runnable Freeze(const torch::jit::Module& module, const std::vector<TensorSignature>& inputs,
                const RunMode& mode) {
  const torch::jit::Module frozen = torch::jit::freeze_module(module);
  Runnable runnable{ForwardGraph(frozen)->copy(), frozen._ivalue(),
                    ArgumentBinding(ForwardSchema(frozen), inputs), mode};
  Empty(*ForwardGraph(frozen));
  DeclareInputs(runnable, inputs);
  return runnable;
}

std::vector<std::string> PassNames() {
  std::vector<std::string> names = {std::string(kPrecisionPass), std::string(kFoldPass)};
  std::ranges::copy(fusion::PassNames(), std::back_inserter(names));
  names.emplace_back(kPointwisePass);
  return names;
}

Rewritten Rewrite(const Runnable& frozen, const PassSet& skipped,
                  const std::vector<ExtraPass>& extra) {
  Runnable runnable = frozen;
  runnable.graph = frozen.graph->copy();
  RunMode& mode = runnable.mode;
  std::vector<std::string> ran;
  if (skipped.contains(kPrecisionPass)) mode.precision = fusion::Precision::kFloat32;
  if (mode.precision != fusion::Precision::kFloat32) ran.emplace_back(kPrecisionPass);
  for (const ExtraPass& pass : extra) {
    if (skipped.contains(pass.name)) continue;
    pass.run(runnable.graph);
    ran.push_back(pass.name);
  }
  std::map<std::string, int> folds;
  if (!skipped.contains(kFoldPass)) folds = FoldIntoWeights(runnable.graph, mode.device);
  if (!folds.empty()) ran.emplace_back(kFoldPass);

  fusion::Report report = fusion::Fuse(
      runnable.graph, {.precision = mode.precision, .device = mode.device, .skipped = skipped});
  report.passes.insert(report.passes.begin(), ran.begin(), ran.end());
  report.rewrites.merge(folds);
  return {std::move(runnable), std::move(report)};
}

bool ChangesConvolutions(const Runnable& frozen, const Runnable& rewritten) {
  return !std::ranges::equal(ConvolutionsOf(frozen), ConvolutionsOf(rewritten), IsSameConvolution);
}

PassSet ConvolutionPasses() {
  const std::vector<std::string> names = fusion::ConvolutionPassNames();
  PassSet passes(names.begin(), names.end());
  passes.emplace(kFoldPass);
  return passes;
}

}  // namespace fuseserve::backend::graph
