#include "server/torch/pipeline/pointwise.h"

#include <torch/csrc/jit/codegen/fuser/interface.h>

#include <algorithm>
#include <chrono>

#include "fusion/ir.h"
#include "server/torch/program/tensors.h"
#include "server/torch/runtime/devices.h"
#include "server/torch/verify/verify.h"

namespace fuseserve::backend::pipeline {
namespace {

using Clock = std::chrono::steady_clock;

// A prime: the compiler takes two sizes that are equal in the sample to be equal always.
constexpr int64_t kTrialRows = 31;
constexpr size_t kMaxTrialBytes = 256 << 20;
constexpr int kLeastRuns = 4;
constexpr int kMostRuns = 32;
constexpr std::chrono::milliseconds kTrialTime{200};
constexpr double kMaxTimeRatio = 0.97;

bool IsPointwise(const fusion::Node* node) {
  return fusion::Is(node,
                    {"aten::abs",      "aten::add",       "aten::clamp", "aten::cos",
                     "aten::div",      "aten::erf",       "aten::exp",   "aten::gelu",
                     "aten::hardtanh", "aten::hardswish", "aten::log",   "aten::hardsigmoid",
                     "aten::mul",      "aten::neg",       "aten::pow",   "aten::leaky_relu",
                     "aten::relu",     "aten::rsqrt",     "aten::rsub",  "aten::masked_fill",
                     "aten::sigmoid",  "aten::silu",      "aten::sin",   "aten::sqrt",
                     "aten::sub",      "aten::tanh",      "aten::where", "aten::batch_norm"}) &&
         fusion::IsTensor(node->outputs().front());
}

bool HasPointwiseChain(torch::jit::Graph& graph) {
  const auto is_link = [](const torch::jit::Value* value) { return IsPointwise(value->node()); };
  return std::ranges::any_of(fusion::AllNodes(graph.block()), [&](const fusion::Node* node) {
    return IsPointwise(node) && std::ranges::any_of(node->inputs(), is_link);
  });
}

// By the best run of each. They take turns, so that other work on the device hinders both alike.
bool IsClearlyFaster(Program& compiled, Program& plain, const Inputs& inputs,
                     const ProgramTraits& traits, c10::Device device) {
  const Device waited = device.is_cuda() ? Device::Gpu(device.index()) : Device::Cpu();
  const auto time = [&](Program& program) {
    const Inputs copies = CopyInputs(inputs, traits, device);
    WaitForStream(waited);
    const Clock::time_point start = Clock::now();
    program.Run(copies);
    WaitForStream(waited);
    return Clock::now() - start;
  };
  Clock::duration best_compiled = Clock::duration::max();
  Clock::duration best_plain = Clock::duration::max();
  const Clock::time_point end = Clock::now() + kTrialTime;
  for (int run = 0; run < kLeastRuns || (run < kMostRuns && Clock::now() < end); ++run) {
    best_compiled = std::min(best_compiled, time(compiled));
    best_plain = std::min(best_plain, time(plain));
  }
  return best_compiled < kMaxTimeRatio * best_plain;
}

}  // namespace

std::shared_ptr<Program> CompilePointwise(const graph::Runnable& runnable,
                                          const LoadRequest& request,
                                          const std::vector<verify::Case>& cases,
                                          const ProgramTraits& traits, Program& plain) {
  const graph::RunMode& mode = runnable.mode;
  if (traits.keeps_state || mode.precision != fusion::Precision::kFloat32 ||
      !(mode.device.is_cuda() || torch::jit::canFuseOnCPU()) ||
      !HasPointwiseChain(*runnable.graph)) {
    return nullptr;
  }
  const Inputs& sample = cases.front().inputs;
  Inputs inputs = sample;
  if (request.tensors_have_rows && TensorBytes(sample) * kTrialRows <= kMaxTrialBytes) {
    inputs = WithRows(sample, std::min(request.max_batch_size, kTrialRows));
  }
  inputs = CopyInputs(inputs, traits, mode.device);
  const bool sizes_vary =
      std::ranges::any_of(request.signature.inputs, [](const TensorSignature& input) {
        return !input.shape || std::ranges::count(*input.shape, -1) > 0;
      });

  std::shared_ptr<Program> compiled =
      graph::MakeProfiledProgram(runnable, CopyInputs(inputs, traits, mode.device), sizes_vary);
  std::vector<verify::Case> all = cases;
  all.push_back({inputs, verify::Observe(plain, inputs, traits, mode.device)});
  const bool is_better = verify::Verify(*compiled, all, {}, traits, mode.device).agrees &&
                         IsClearlyFaster(*compiled, plain, inputs, traits, mode.device);
  return is_better ? compiled : nullptr;
}

}  // namespace fuseserve::backend::pipeline
