#include "ops/convolution/cudnn.h"

#include <ATen/Context.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/cudnn_convolution_add_relu.h>
#include <ATen/ops/cudnn_convolution_relu.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/zeros_like.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <functional>
#include <limits>
#include <map>
#include <mutex>
#include <vector>

namespace fuseserve::ops::convolution {
namespace {

// Past this many shapes the verdicts are forgotten, and found again as they are needed.
constexpr size_t kMaxVerdicts = 1 << 16;

enum class Form : uint8_t { kBare, kRelu, kAddRelu };

// All that cuDNN's choice of a kernel depends on.
std::vector<int64_t> ProblemOf(const Layer& layer, Form form) {
  std::vector<int64_t> problem = {layer.x.get_device(), static_cast<int64_t>(layer.x.scalar_type()),
                                  static_cast<int64_t>(form), AllowsTf32() ? 1 : 0};
  for (const at::IntArrayRef part :
       {layer.x.sizes(), layer.weight.sizes(), layer.stride, layer.padding, layer.dilation}) {
    problem.insert(problem.end(), part.begin(), part.end());
  }
  return problem;
}

// Each form has one kind of trial.
bool Passes(const Layer& layer, Form form, const std::function<bool()>& trial) {
  static std::mutex mutex;
  // Never destroyed: models may outlive static objects.
  static auto& verdicts = *new std::map<std::vector<int64_t>, bool>;
  std::vector<int64_t> problem = ProblemOf(layer, form);
  {
    const std::scoped_lock lock(mutex);
    if (const auto known = verdicts.find(problem); known != verdicts.end()) return known->second;
  }
  if (c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None)
    return false;
  const bool passes = trial();
  const std::scoped_lock lock(mutex);
  if (verdicts.size() == kMaxVerdicts) verdicts.clear();
  return verdicts.emplace(std::move(problem), passes).first->second;
}

}  // namespace

at::Tensor ConvolveWithRelu(const Layer& layer, const at::Tensor& bias,
                            const at::Tensor& residual) {
  const auto run = [&](const at::Tensor& addend) {
    if (!residual.defined()) {
      return at::cudnn_convolution_relu(layer.x, layer.weight, addend, layer.stride, layer.padding,
                                        layer.dilation, 1);
    }
    return at::cudnn_convolution_add_relu(layer.x, layer.weight, residual, 1, addend, layer.stride,
                                          layer.padding, layer.dilation, 1);
  };
  const auto keeps_nan = [&] {
    const at::Tensor nans = at::full_like(bias, std::numeric_limits<double>::quiet_NaN());
    return run(nans).isnan().all().item<bool>();
  };
  const bool is_right = at::globalContext().userEnabledCuDNN() &&
                        Passes(layer, residual.defined() ? Form::kAddRelu : Form::kRelu, keeps_nan);
  return is_right ? run(bias) : at::Tensor();
}

bool AllowsTf32() {
  const at::Context& context = at::globalContext();
  return context.userEnabledCuDNN() && context.allowTF32CuDNN(at::Float32Op::CONV);
}

bool RoundsToTf32(const Layer& layer) {
  // Each result is a sum of inputs that TF32 would round to 1.
  return Passes(layer, Form::kBare, [&] {
    const at::Tensor weight = at::zeros_like(layer.weight);
    weight.select(1, 0).fill_(1);
    const at::Tensor y =
        at::convolution(at::full_like(layer.x, 1 + 0x1p-12), weight, std::nullopt, layer.stride,
                        layer.padding, layer.dilation, /*transposed=*/false, {0, 0}, /*groups=*/1);
    return y.equal(y.round());
  });
}

}  // namespace fuseserve::ops::convolution
