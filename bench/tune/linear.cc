#include <algorithm>
#include <cstdio>
#include <functional>
#include <vector>

#include "bench/tune/timing.h"
#include "ops/product/cublaslt.h"
#include "ops/product/gemm.h"

namespace fuseserve::tune {
namespace {

namespace product = ops::product;
using product::GemmPlan;
using product::GemmShape;
using product::OperandForms;
using product::SkinnyPlan;

constexpr int64_t kArrayBytes = int64_t{3} << 29;
constexpr OperandForms kPlain{.x_streams = true, .weight_streams = true};
constexpr OperandForms kSplitAtLoad{.x_streams = true, .weight_is_split = true};

class Tuner {
 public:
  Tuner() { cublasLtCreate(&handle_); }

  void Tune(const GemmShape& shape, OperandForms forms, int count) const {
    const product::ClusterCapacity& capacity = product::CurrentClusterCapacity();
    const GemmPlan chosen = PlanWgmma(shape, forms, capacity).value();
    const double estimate = EstimateWgmmaMicroseconds(shape, forms, chosen);
    const int calls = std::clamp(static_cast<int>(300 / estimate), 1, 24);
    std::printf("%ldx%ldx%ld", shape.rows, shape.features, shape.k);
    if (forms.weight_is_split) {
      for (int call = 0; call < calls; ++call) {
        Check(LaunchSplit({Weight(shape, call), shape.k}, shape.features, shape.k,
                          SplitWeight(shape, call), nullptr));
      }
      Check(cudaDeviceSynchronize());
      std::printf(" split at load");
    } else {
      std::printf(" library %.1f (%.1f)", TimeLibrary(shape, calls),
                  EstimateLibraryMicroseconds(shape));
    }

    const auto print = [&](const GemmPlan& plan, double microseconds) {
      std::printf(" | %c b%d p%d %.1f (%.1f)", plan.a_is_weight ? 'W' : 'X', plan.tile_b,
                  plan.parts, microseconds, EstimateWgmmaMicroseconds(shape, forms, plan));
    };
    if (forms.weight_is_split && shape.rows <= product::kMaxGemvRows) {
      std::printf(" | GEMV %.1f", Time(shape, forms, chosen, calls, product::LaunchGemv));
    }
    std::vector<GemmPlan> plans = WgmmaPlans(shape, forms, capacity);
    std::erase_if(plans, [&](const GemmPlan& plan) {
      return EstimateWgmmaMicroseconds(shape, forms, plan) >= 1.6 * estimate;
    });
    const auto time = [&](const GemmPlan& plan) { return Time(shape, forms, plan, calls); };
    PrintRanked(chosen, plans, count, time, print);
    if (forms.weight_is_split) TuneSkinny(shape, chosen, calls, count);
  }

  void CompareMma(const GemmShape& shape) const {
    const GemmPlan plan = PlanMma(shape, kPlain, ops::CurrentGpu().sm_count).value();
    std::printf("%ldx%ldx%ld library %.1f | mma.sync %.1f\n", shape.rows, shape.features, shape.k,
                TimeLibrary(shape, 2), Time(shape, kPlain, plan, 2, product::LaunchMmaGemm));
  }

 private:
  using Launcher = std::function<cudaError_t(const product::SplitGemm&, cudaStream_t)>;

  void TuneSkinny(const GemmShape& shape, const GemmPlan& unused, int calls, int count) const {
    const product::ClusterCapacity& capacity = product::CurrentClusterCapacity();
    const std::optional<SkinnyPlan> chosen = PlanSkinny(shape, capacity);
    if (!chosen) return;
    const auto time = [&](const SkinnyPlan& plan) {
      return Time(shape, kSplitAtLoad, unused, calls, [&](const auto& gemm, cudaStream_t stream) {
        return LaunchSkinnyGemm(gemm, plan, stream);
      });
    };
    const auto print = [&](const SkinnyPlan& plan, double microseconds) {
      std::printf(" | b%d g%d p%d %.1f (%.1f)", plan.tile_b, plan.groups, plan.parts, microseconds,
                  EstimateSkinnyMicroseconds(shape, plan));
    };
    std::printf("  skinny, with g warpgroups");
    PrintRanked(*chosen, SkinnyPlans(shape, capacity), count, time, print);
  }

  static float* Floats(float low) {
    return static_cast<float*>(RandomArray(ops::DType::kFloat32, kArrayBytes, low));
  }

  // Each call gets other weights, as each layer of a model does. In floats.
  static int64_t WeightOffset(const GemmShape& shape, int call) {
    const int64_t count =
        ops::RoundUp(product::SplitOperand::Bytes(shape.features, shape.k), 256) / 4;
    return call % (kArrayBytes / 4 / count) * count;
  }
  [[nodiscard]] const float* Weight(const GemmShape& shape, int call) const {
    return weights_ + WeightOffset(shape, call);
  }
  [[nodiscard]] product::SplitOperand SplitWeight(const GemmShape& shape, int call) const {
    return product::SplitOperand::At(workspace_ + WeightOffset(shape, call), shape.features,
                                     shape.k);
  }

  [[nodiscard]] double Time(const GemmShape& shape, OperandForms forms, const GemmPlan& plan,
                            int calls, const Launcher& launch = product::LaunchWgmmaGemm) const {
    return Microseconds(calls, [&](int call, cudaStream_t stream) {
      product::SplitGemm gemm{.shape = shape,
                              .plan = plan,
                              .x = {x_, shape.k},
                              .b = SplitWeight(shape, call),
                              .epilogue = {.bias = x_, .out = out_}};
      if (forms.weight_is_split) {
        const int64_t bytes = product::SplitOperand::Bytes(shape.features, shape.k);
        gemm.upcoming = {SplitWeight(shape, (call + 1) % calls).data,
                         BytesToPrefetch(shape, bytes)};
      } else {
        gemm.weight = {Weight(shape, call), shape.k};
        const int64_t b_rows = plan.a_is_weight ? shape.rows : shape.features;
        gemm.b = product::SplitOperand::At(workspace_, b_rows, shape.k);
        Check(
            LaunchSplit(plan.a_is_weight ? gemm.x : gemm.weight, b_rows, shape.k, gemm.b, stream));
      }
      Check(launch(gemm, stream));
    });
  }

  [[nodiscard]] double TimeLibrary(const GemmShape& shape, int calls) const {
    return Microseconds(calls, [&](int call, cudaStream_t stream) {
      const product::LibraryGemm gemm{.type = ops::DType::kFloat32,
                                      .out_type = ops::DType::kFloat32,
                                      .shape = shape,
                                      .x = {x_, true, shape.k},
                                      .weight = {Weight(shape, call), true, shape.k},
                                      .bias = x_,
                                      .out = out_};
      LaunchLibraryGemm(handle_, gemm, FindLibraryAlgorithm(handle_, 0, gemm).value(), workspace_,
                        stream);
    });
  }

  cublasLtHandle_t handle_ = nullptr;
  const float* x_ = Floats(0);
  const float* weights_ = Floats(-1);
  float* out_ = Floats(0);
  float* workspace_ = Floats(0);
};

}  // namespace

void TuneLinear(int shown) {
  std::puts(
      "rows x features x K; streamed operand, B tile, parts, microseconds (estimate); "
      "the chosen plan is first");
  const Tuner tuner;
  tuner.CompareMma({1024, 8192, 8192});
  tuner.CompareMma({4096, 2304, 768});
  const std::vector<std::pair<int64_t, int64_t>> layers{
      {384, 384}, {1536, 384}, {768, 768}, {2304, 768}, {3072, 768}, {768, 3072}, {4096, 4096}};
  for (const OperandForms forms : {kSplitAtLoad, kPlain}) {
    for (const int64_t rows : {1, 32, 128, 1024}) tuner.Tune({rows, 8192, 8192}, forms, shown);
    tuner.Tune({128, 16384, 16384}, forms, shown);
    for (const auto& [features, k] : layers) {
      for (const int64_t rows : {1, 16, 128, 512, 4096})
        tuner.Tune({rows, features, k}, forms, shown);
    }
  }
}

}  // namespace fuseserve::tune
