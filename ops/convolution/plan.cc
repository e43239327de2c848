#include "ops/convolution/plan.h"

#include <algorithm>

namespace fuseserve::ops::convolution {

std::vector<ImplicitPlan> ImplicitPlans(const ImplicitShape& shape) {
  std::vector<ImplicitPlan> plans;
  for (const int tile_channels : {64, 32}) {
    for (int shift = 0; 1 << shift <= std::min(kMaxParts, shape.KBlocks()); ++shift) {
      plans.push_back({.tile_channels = tile_channels,
                       .shift = shift,
                       .k_blocks = shape.KBlocks(),
                       .pixel_tiles = static_cast<int>(CeilDiv(shape.pixels, kTilePixels)),
                       .channel_tiles = static_cast<int>(CeilDiv(shape.channels, tile_channels))});
    }
  }
  return plans;
}

ImplicitPlan PlanImplicit(const ImplicitShape& shape, const Gpu& gpu) {
  return std::ranges::min(ImplicitPlans(shape), {}, [&](const ImplicitPlan& plan) {
    return EstimateMicroseconds(plan, gpu);
  });
}

double EstimateMicroseconds(const ImplicitPlan& plan, const Gpu& gpu) {
  const auto waves = static_cast<double>(CeilDiv(plan.Blocks(), gpu.sm_count));
  const auto stages = static_cast<double>(CeilDiv(plan.k_blocks, plan.Parts()));
  const double stage = plan.tile_channels == 64 ? 0.24 : 0.18;
  return 2.0 + waves * (0.6 + stages * stage) + (plan.Parts() > 1 ? 0.4 : 0);
}

bool BeatsCudnn(const ImplicitShape& shape, const Gpu& gpu) {
  const double work = static_cast<double>(shape.pixels * shape.channels) / 4096 * shape.KBlocks();
  const double cudnn = 5.5 + 0.04 * shape.KBlocks() + 0.001 * work;
  return EstimateMicroseconds(PlanImplicit(shape, gpu), gpu) < cudnn;
}

}  // namespace fuseserve::ops::convolution
