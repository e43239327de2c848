#include "ops/linear/split/plan.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace fuseserve::ops {
namespace {

constexpr int kMaxParts = 16;
constexpr double kBytesPerMicrosecond = 3.0e6;

double Bytes(int64_t rows, int64_t depth) { return 4.0 * static_cast<double>(rows * depth); }

}  // namespace

SplitWorkspace SplitWorkspace::For(const SplitPlan& plan) {
  constexpr int64_t kAlignment = 256;
  SplitWorkspace workspace;
  const auto take = [&](int64_t bytes) {
    return std::exchange(workspace.bytes, workspace.bytes + RoundUp(bytes, kAlignment));
  };
  const int64_t padded_rows = int64_t{plan.b_tiles} * plan.tile_b;
  const int64_t floats_per_lane = plan.tile_b / 2 + 4;
  workspace.b_tiles = take(padded_rows * plan.depth_blocks * kTileDepth * 4);
  workspace.b_rows = take(padded_rows * 8);
  workspace.partials = take(floats_per_lane * kWarpSize * 4 * plan.SharingWarps() * plan.parts);
  workspace.arrivals = take(int64_t{plan.SharingWarps()} * 4);
  return workspace;
}

bool FitsSplitKernel(const ProductShape& shape) {
  // Each block of depth adds one rounding. More than 512 in a row would pass a 5e-7 error.
  constexpr int64_t kMaxDepth = 512 * kTileDepth;
  constexpr int64_t kMaxSide = int64_t{1} << 30;
  constexpr int64_t kMaxOutputs = int64_t{1} << 38;
  return shape.depth <= kMaxDepth && shape.rows <= kMaxSide && shape.features <= kMaxSide &&
         shape.rows * shape.features <= kMaxOutputs;
}

SplitPlan MakeSplitPlan(const ProductShape& shape, const Gpu& gpu, bool a_is_weight, int tile_b,
                        int cluster, int parts) {
  const int64_t a_rows = a_is_weight ? shape.features : shape.rows;
  const int64_t b_rows = a_is_weight ? shape.rows : shape.features;
  const auto a_groups = static_cast<int>(CeilDiv(a_rows, kTileA * cluster));
  const auto b_tiles = static_cast<int>(CeilDiv(b_rows, tile_b));
  const auto depth_blocks = static_cast<int>(CeilDiv(shape.depth, kTileDepth));
  const int most_clusters = std::max(gpu.sm_count / cluster, 1);
  const int left_over = a_groups * b_tiles % most_clusters;
  parts = left_over == 0 ? 1 : std::min({parts, depth_blocks, most_clusters / left_over});
  SplitPlan plan{.a_is_weight = a_is_weight,
                 .tile_b = tile_b,
                 .cluster = cluster,
                 .a_groups = a_groups,
                 .b_tiles = b_tiles,
                 .depth_blocks = depth_blocks,
                 .shared_tiles = parts > 1 ? left_over : 0,
                 .parts = parts,
                 .clusters = most_clusters};
  plan.clusters = std::min(most_clusters, plan.Items());
  return plan;
}

double EstimateSplitMicroseconds(const ProductShape& shape, const SplitPlan& plan) {
  const int64_t a_rows = plan.a_is_weight ? shape.features : shape.rows;
  const int64_t b_rows = plan.a_is_weight ? shape.rows : shape.features;
  const double block = std::max(0.75, plan.tile_b / 128.0 * (plan.cluster == 2 ? 1.05 : 1.15));
  const double epilogue = 0.5 + plan.tile_b / 128.0;
  const auto waves = static_cast<double>(CeilDiv(plan.WholeTiles(), plan.clusters));
  double multiply = waves * (plan.depth_blocks * block + epilogue);
  if (plan.parts > 1) {
    multiply += static_cast<double>(CeilDiv(plan.depth_blocks, plan.parts)) * block + epilogue +
                1.5 + plan.parts * (0.2 + plan.tile_b / 128.0);
  }
  return 5.0 + 2 * Bytes(b_rows, shape.depth) / kBytesPerMicrosecond +
         std::max(multiply, Bytes(a_rows, shape.depth) / kBytesPerMicrosecond);
}

double EstimateLibraryMicroseconds(const ProductShape& shape) {
  constexpr double kMultipliesPerMicrosecond = 2.0e7;
  const double multiplies =
      static_cast<double>(shape.rows * shape.features) * static_cast<double>(shape.depth);
  return 3.0 + multiplies / kMultipliesPerMicrosecond +
         Bytes(shape.rows + shape.features, shape.depth) / kBytesPerMicrosecond * 1.3;
}

SplitPlan PlanSplit(const ProductShape& shape, Streamable streamable, const Gpu& gpu) {
  SplitPlan best{};
  double least = std::numeric_limits<double>::infinity();
  for (const bool a_is_weight : {true, false}) {
    if (!(a_is_weight ? streamable.weight : streamable.x)) continue;
    for (const int tile_b : kTileBChoices) {
      for (int cluster = 1; cluster <= std::min(gpu.max_cluster, 2); ++cluster) {
        for (int parts = 1; parts <= kMaxParts; parts += std::max(1, parts / 3)) {
          const SplitPlan plan = MakeSplitPlan(shape, gpu, a_is_weight, tile_b, cluster, parts);
          const double time = EstimateSplitMicroseconds(shape, plan);
          if (time < least) best = plan;
          least = std::min(least, time);
          if (plan.parts < parts) break;
        }
      }
    }
  }
  return best;
}

}  // namespace fuseserve::ops
