#include "ops/product/skinny_plan.h"

#include <algorithm>

namespace fuseserve::ops::product {

int SkinnyPlan::SharedBytes() const {
  // For the weight's stages, each warpgroup's sums and row magnitudes, and the barriers.
  const int own_features = static_cast<int>(CeilDiv(tile_b / 2, parts)) * 2;
  return stages * tile_b * kTileK * 4 + parts * groups * kSkinnyRows * (own_features + 1) * 4 +
         (1 + kSkinnyBarriers) * 8;
}

std::vector<SkinnyPlan> SkinnyPlans(const GemmShape& shape, const ClusterCapacity& capacity) {
  constexpr int kHopperSharedBytes = 227 * 1024;
  std::vector<SkinnyPlan> plans;
  if (shape.features % 2 != 0) return plans;
  const int64_t row_tiles = CeilDiv(shape.rows, kSkinnyRows);
  const int64_t k_blocks = CeilDiv(shape.k, kTileK);
  for (const auto [tile_b, groups] : kSkinnyKernels) {
    const int64_t tiles = row_tiles * CeilDiv(shape.features, tile_b);
    for (int parts = 1; parts <= kMaxParts && parts <= k_blocks && tiles <= capacity[parts];
         parts *= 2) {
      const SkinnyPlan plan{.tile_b = tile_b,
                            .groups = groups,
                            .parts = parts,
                            .stages = static_cast<int>(CeilDiv(k_blocks, parts)),
                            .row_tiles = static_cast<int>(row_tiles),
                            .blocks = static_cast<int>(tiles) * parts};
      if (plan.SharedBytes() <= kHopperSharedBytes) plans.push_back(plan);
    }
  }
  return plans;
}

std::optional<SkinnyPlan> PlanSkinny(const GemmShape& shape, const ClusterCapacity& capacity) {
  const std::vector<SkinnyPlan> plans = SkinnyPlans(shape, capacity);
  if (plans.empty()) return std::nullopt;
  return std::ranges::min(
      plans, {}, [&](const SkinnyPlan& plan) { return EstimateSkinnyMicroseconds(shape, plan); });
}

double EstimateSkinnyMicroseconds(const GemmShape& shape, const SkinnyPlan& plan) {
  constexpr double kFittedSms = 132;
  const auto rounds = static_cast<double>(CeilDiv(plan.stages, plan.groups));
  const double width = plan.tile_b / 64.0;
  const double height = static_cast<double>(std::min<int64_t>(shape.rows, kSkinnyRows)) / 64;
  // All blocks read through L2 at once.
  const double reading = (0.136 * height + 0.456 * width) * plan.blocks / kFittedSms;
  const double joining = 0.414 * width * plan.groups + (plan.parts > 1 ? 0.088 : 0);
  return 2.17 + 0.3 * rounds + plan.stages * (0.147 * width + reading) + joining;
}

}  // namespace fuseserve::ops::product
