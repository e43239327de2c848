#include "fusion/fuse.h"

#include <c10/util/hash.h>
#include <torch/csrc/jit/jit_log.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>
#include <array>

#include "fusion/context.h"
#include "fusion/left_alone.h"
#include "fusion/passes/gemm_weights.h"
#include "fusion/passes/half_norms.h"
#include "fusion/passes/half_weights.h"
#include "fusion/passes/in_place.h"
#include "fusion/passes/open_layers.h"
#include "fusion/passes/siblings.h"
#include "fusion/rules/activations.h"
#include "fusion/rules/attention.h"
#include "fusion/rules/convolution.h"
#include "fusion/rules/elementwise.h"
#include "fusion/rules/linear.h"
#include "fusion/rules/linear_forms.h"
#include "fusion/rules/norms.h"
#include "fusion/rules/rotary.h"
#include "fusion/rules/tables.h"
#include "fusion/simplify/simplify.h"

namespace fuseserve::fusion {
namespace {

struct Pass {
  std::string_view name;  // Configs hold these.
  void (*run)(Context& context);
  bool is_for_convolutions = false;
};

constexpr bool kForConvolutions = true;

// clang-format off
constexpr std::array kPasses = {
    Pass{"open_layers", passes::OpenLayers},
    Pass{"in_place", passes::RemoveInPlaceOps},
    Pass{"simplify", simplify::Simplify},
    Pass{"masks", simplify::SimplifyMasks},
    Pass{"patches", rules::TurnPatchesIntoProducts, kForConvolutions},
    Pass{"activations", rules::FuseActivations},
    Pass{"logsumexp", rules::FuseLogsumexpHeads},
    Pass{"linear_forms", rules::NormaliseLinearLayers},
    Pass{"rotary", rules::FuseRotaryEmbeddings},
    Pass{"attention", rules::FuseAttention},
    Pass{"simplify", simplify::Simplify},
    Pass{"norms", rules::FuseNorms},
    Pass{"gates", rules::FuseGates},
    Pass{"linear", rules::FuseLinearLayers},
    Pass{"convolution", rules::FuseConvolutions, kForConvolutions},
    Pass{"elementwise", rules::FuseElementwise},
    Pass{"simplify", simplify::Simplify},
    Pass{"tables", rules::SpreadTableResizes},
    Pass{"siblings", passes::MergeSiblingLinears},
    Pass{"mask_summaries", rules::SummariseMasks},
    Pass{"half_norms", passes::LowerNormResults},
    Pass{"contiguous_weights", rules::MakeWeightsContiguous, kForConvolutions},
    Pass{"gemm_weights", passes::PrepareGemmWeights},
    Pass{"half_weights", passes::ConvertWeights},
};
// clang-format on

// Changes when a node is added, removed, moved or given another input.
size_t Fingerprint(Graph& graph) {
  size_t hash = 0;
  const auto add = [&](at::ArrayRef<Value*> values) {
    for (const Value* value : values) hash = c10::hash_combine(hash, value->unique());
  };
  for (Node* node : AllNodes(graph.block())) {
    add(node->inputs());
    add(node->outputs());
  }
  add(graph.outputs());
  return hash;
}

// A pass may run several times.
void AddOnce(std::string_view name, std::vector<std::string>& names) {
  if (std::ranges::find(names, name) == names.end()) names.emplace_back(name);
}

}  // namespace

std::vector<std::string> PassNames() {
  std::vector<std::string> names;
  for (const Pass& pass : kPasses) AddOnce(pass.name, names);
  return names;
}

std::vector<std::string> ConvolutionPassNames() {
  std::vector<std::string> names;
  for (const Pass& pass : kPasses) {
    if (pass.is_for_convolutions) AddOnce(pass.name, names);
  }
  return names;
}

Report Fuse(const std::shared_ptr<Graph>& graph, const Options& options) {
  Context context{.graph = graph, .options = options, .report = {}};
  ListOwnCalls(context);
  torch::jit::EliminateDeadCode(graph);
  size_t fingerprint = Fingerprint(*graph);
  for (const Pass& pass : kPasses) {
    if (options.skipped.contains(pass.name)) continue;
    pass.run(context);
    if (Fingerprint(*graph) == fingerprint) continue;
    AddOnce(pass.name, context.report.passes);
    // This also frees the weights that were replaced.
    torch::jit::EliminateDeadCode(graph);
    fingerprint = Fingerprint(*graph);
  }
  GRAPH_DUMP("After fusion:", graph);  // With PYTORCH_JIT_LOG_LEVEL=fuse.
  ListWhatIsLeft(context);
  return std::move(context.report);
}

}  // namespace fuseserve::fusion
