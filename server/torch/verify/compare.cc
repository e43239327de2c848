#include "server/torch/verify/compare.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <sstream>

#include "common/base/text.h"
#include "server/torch/program/results.h"
#include "server/torch/program/tensors.h"
#include "server/torch/runtime/devices.h"

namespace fuseserve::backend::verify {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Keeps the float64 temporaries small beside an output of several gigabytes.
constexpr int64_t kChunkElements = 1 << 22;
// A small output may be a constant that a faulty run goes on to change.
constexpr int64_t kMaxCopiedElements = 1 << 22;
// Up to this size, one copy to the host is sooner done than the waits for a GPU's answers.
constexpr int64_t kMaxHostElements = 1 << 13;
constexpr int64_t kFewElements = 16;
constexpr double kTypicalShare = 0.5;
constexpr double kMaxTieShare = 0.25;

Difference Unequal() { return {kInfinity, kInfinity, ""}; }

Difference CompareReals(const at::Tensor& expected, const at::Tensor& actual,
                        double least_mean_square) {
  double error_squares = 0;
  double expected_squares = 0;
  double largest = 0;
  for (int64_t start = 0; start < expected.numel(); start += kChunkElements) {
    const at::Tensor a = expected.slice(0, start, start + kChunkElements).to(at::kDouble);
    const at::Tensor b = actual.slice(0, start, start + kChunkElements).to(at::kDouble);
    const at::Tensor same = a.eq(b).logical_or(a.isnan().logical_and(b.isnan()));
    const at::Tensor error = a.sub(b).masked_fill(same, 0);
    const at::Tensor figures =
        at::stack({error.square().sum(), a.nan_to_num(0, 0, 0).square().sum(), error.abs().max()})
            .cpu();
    error_squares += figures[0].item<double>();
    expected_squares += figures[1].item<double>();
    largest = std::max(largest, figures[2].item<double>());
  }
  if (!std::isfinite(error_squares)) return Unequal();
  expected_squares =
      std::max(expected_squares, least_mean_square * static_cast<double>(expected.numel()));
  return {error_squares == 0 ? 0 : std::sqrt(error_squares / expected_squares), largest, ""};
}

// What is allowed for in one output.
struct Leeway {
  double least_mean_square = 0;  // The expected values count as at least this large.
  double tie_share = 0;          // This share of whole numbers may differ, rounded up.
};

bool IsWhole(const at::Tensor& tensor) {
  return !tensor.is_floating_point() || tensor.round().equal(tensor);
}

at::Tensor Dense(const at::Tensor& tensor) {
  return (tensor.is_quantized() ? tensor.dequantize() : tensor.to_dense()).flatten();
}

Difference CompareLeaves(const c10::IValue& expected, const c10::IValue& actual, Leeway leeway) {
  if (!expected.isTensor() || !actual.isTensor()) {
    const bool same = expected.isTensor() == actual.isTensor() && expected == actual;
    return same ? Difference() : Unequal();
  }
  at::Tensor a = expected.toTensor();
  at::Tensor b = actual.toTensor();
  if (a.scalar_type() != b.scalar_type() || a.sizes() != b.sizes()) return Unequal();
  a = Dense(a);
  b = Dense(b).to(a.device());
  if (!a.is_cpu() && a.numel() <= kMaxHostElements) {
    const at::Tensor both = at::stack({a, b}).cpu();
    a = both[0];
    b = both[1];
  }
  if (a.equal(b)) return {};
  if (leeway.tie_share > 0 && IsWhole(a) && IsWhole(b) &&
      a.ne(b).sum().item<double>() <=
          std::ceil(leeway.tie_share * static_cast<double>(a.numel()))) {
    return {};
  }
  return a.is_floating_point() ? CompareReals(a, b, leeway.least_mean_square) : Unequal();
}

double LeastMeanSquare(const c10::IValue& own, const c10::IValue& typical) {
  if (!own.isTensor() || !typical.isTensor() || own.toTensor().numel() > kFewElements ||
      !typical.toTensor().is_floating_point() || typical.toTensor().numel() == 0) {
    return 0;
  }
  const at::Tensor values = Dense(typical.toTensor()).slice(0, 0, kChunkElements).to(at::kDouble);
  return kTypicalShare * kTypicalShare *
         values.nan_to_num(0, 0, 0).square().median().item<double>();
}

void KeepWorst(Difference& worst, const Difference& next, const std::string& where) {
  worst.largest = std::max(worst.largest, next.largest);
  if (next.relative > worst.relative) {
    worst.relative = next.relative;
    worst.where = where;
  }
}

// Passes may merge or reshape what is probed, so only probes that plainly correspond are compared.
Difference CompareProbes(const std::vector<Probe>& expected, const std::vector<Probe>& actual,
                         const Observation* typical) {
  Difference worst;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Probe& probe = expected[i];
    const auto is_alike = [&](const Probe& other) {
      return other.op == probe.op && other.value.sizes() == probe.value.sizes();
    };
    std::vector<Probe> twins;
    std::ranges::copy_if(actual, std::back_inserter(twins), is_alike);
    if (std::ssize(twins) != std::ranges::count_if(expected, is_alike)) continue;
    const Probe& twin = twins[std::ranges::count_if(std::span(expected).first(i), is_alike)];
    const bool has_typical = typical != nullptr && typical->probes.size() == expected.size();
    const Leeway leeway{has_typical ? LeastMeanSquare(probe.value, typical->probes[i].value) : 0};
    KeepWorst(worst, CompareLeaves(probe.value, twin.value.to(probe.value.scalar_type()), leeway),
              "the input of " + probe.op);
  }
  return worst;
}

}  // namespace

std::string Difference::Text() const {
  if (std::isinf(largest)) return where + " differs in type, shape or exact values";
  std::ostringstream text;
  text.precision(2);
  text << "relative difference " << relative << ", largest " << largest;
  if (where.starts_with("the input")) text << ", in " << where;
  return text.str();
}

Difference Compare(const Outputs& expected, const Outputs& actual) {
  return Compare(Observation{expected, {}}, Observation{actual, {}});
}

Observation Observe(Program& program, const Inputs& inputs, const ProgramTraits& traits,
                    c10::Device device) {
  Observation seen;
  const ProbeRecorder recorder(seen.probes);
  seen.outputs = program.Run(CopyInputs(inputs, traits, device));
  for (Output& output : seen.outputs) {
    if (traits.keeps_state || !output.value.isTensor() ||
        output.value.toTensor().numel() <= kMaxCopiedElements) {
      output.value = output.value.isTensor() ? output.value.toTensor().detach().clone()
                                             : output.value.deepcopy();
    }
  }
  WaitForStream(device.is_cuda() ? Device::Gpu(device.index()) : Device::Cpu());
  return seen;
}

Difference Compare(const Observation& expected, const Observation& actual,
                   const Observation* typical) {
  const size_t count = expected.outputs.size();
  if (count != actual.outputs.size()) return {kInfinity, kInfinity, "the result"};
  Difference worst = CompareProbes(expected.probes, actual.probes, typical);
  const double tie_share = std::min(kMaxTieShare, 10 * std::sqrt(worst.relative));
  for (size_t i = 0; i < count; ++i) {
    const Output& output = expected.outputs[i];
    const bool has_typical = typical != nullptr && typical->outputs.size() == count;
    const Leeway leeway{has_typical ? LeastMeanSquare(output.value, typical->outputs[i].value) : 0,
                        tie_share};
    KeepWorst(worst, CompareLeaves(output.value, actual.outputs[i].value, leeway),
              "output " + Quoted(DefaultOutputName(output, i)));
  }
  return worst;
}

bool HasNan(const Observation& observation) {
  at::Tensor found;
  const auto look_in = [&](const c10::IValue& value) {
    if (!value.isTensor() || !value.toTensor().is_floating_point()) return;
    const at::Tensor any = Dense(value.toTensor()).isnan().any();
    found = found.defined() ? found.logical_or(any.to(found.device())) : any;
  };
  std::ranges::for_each(observation.outputs, look_in, &Output::value);
  std::ranges::for_each(observation.probes, look_in, &Probe::value);
  return found.defined() && found.item<bool>();
}

}  // namespace fuseserve::backend::verify
