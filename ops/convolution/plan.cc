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

// Fitted to `fuseserve-tune convolution` on an H200.
double EstimateMicroseconds(const ImplicitPlan& plan, const Gpu& gpu) {
  // A cluster stays within a group of SMs, so large ones leave some SMs unused.
  const int sms = plan.Parts() < 4 ? gpu.sm_count : gpu.sm_count - gpu.sm_count / 11;
  const int64_t blocks = CeilDiv(plan.Blocks(), sms);  // On the busiest SM.
  const int64_t pairs = blocks / 2;                    // These hide some of each other's latency.
  const auto turns = static_cast<double>(blocks);
  const auto stages = static_cast<double>(CeilDiv(plan.k_blocks, plan.Parts()));
  const double products = (turns - 0.3 * static_cast<double>(pairs)) * stages *
                          (plan.tile_channels == 64 ? 0.333 : 0.194);
  const double exchange = plan.Parts() > 1 ? 0.57 + 0.33 * turns : 0;
  return 0.75 + 1.15 * turns + products + exchange;
}

// Fitted to `bench.kernels convolutions` on an H200.
bool BeatsCudnn(const ImplicitShape& shape, const CudnnWork& work, const Gpu& gpu) {
  const double tiles = static_cast<double>(shape.pixels * shape.channels) / 4096;
  const double written = tiles * ByteSize(shape.type);
  double cudnn = 2.8 + (0.065 + 0.0004 * tiles) * shape.KBlocks() + 0.0015 * written;
  if (work.has_window) cudnn += 1.8;
  if (work.has_second_pass) cudnn += 0.0025 * written;
  // A small float32 layer with no window goes on to cuBLAS, whose epilogue is a kernel of its own.
  if (work.has_second_pass || (shape.type == DType::kFloat32 && !work.has_window)) cudnn += 1.8;
  return EstimateMicroseconds(PlanImplicit(shape, gpu), gpu) < cudnn;
}

}  // namespace fuseserve::ops::convolution
