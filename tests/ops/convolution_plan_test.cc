#include <gtest/gtest.h>

#include <random>

#include "ops/convolution/plan.h"
#include "tests/ops/hopper.h"
#include "tests/ops/random_size.h"

namespace fuseserve::ops::convolution {
namespace {

TEST(ImplicitPlan, EveryPlanCoversTheLayerAndGivesEachBlockWork) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 300 && !HasFailure(); ++trial) {
    const ImplicitShape shape{DType::kFloat32, RandomSize(random), 4 * RandomSize(random),
                              4 * RandomSize(random)};
    SCOPED_TRACE(testing::Message() << shape.pixels << " x " << shape.channels << " x " << shape.k);
    EXPECT_FALSE(ImplicitPlans(shape).empty());
    for (const ImplicitPlan& plan : ImplicitPlans(shape)) {
      EXPECT_EQ(plan.pixel_tiles, CeilDiv(shape.pixels, kTilePixels));
      EXPECT_EQ(plan.channel_tiles, CeilDiv(shape.channels, plan.tile_channels));
      EXPECT_EQ(plan.k_blocks, CeilDiv(4 * shape.k, kBlockBytes));
      EXPECT_LE(plan.Parts(), std::min(plan.k_blocks, kMaxParts));
    }
  }
}

TEST(ImplicitPlan, EachStageOfOneResNetImageIsSpreadOverTheGpu) {
  for (int64_t size = 56, channels = 64; size >= 7; size /= 2, channels *= 2) {
    const ImplicitShape shape{DType::kFloat32, size * size, channels, 9 * channels};
    EXPECT_TRUE(BeatsCudnn(shape, {.has_window = true}, kHopper)) << size;
    EXPECT_GE(PlanImplicit(shape, kHopper).Blocks(), 64) << size;
  }
}

TEST(ImplicitPlan, LargeLayersStayWithCudnn) {
  EXPECT_FALSE(BeatsCudnn({DType::kFloat32, 6272, 64, 576}, {.has_window = true}, kHopper));
  EXPECT_FALSE(BeatsCudnn({DType::kFloat32, 196, 512, 4608}, {.has_window = true}, kHopper));
  EXPECT_FALSE(BeatsCudnn({DType::kFloat32, 6272, 256, 2304}, {.has_window = true}, kHopper));
  EXPECT_FALSE(BeatsCudnn({DType::kFloat16, 1 << 20, 128, 1152}, {.has_window = true}, kHopper));
}

TEST(ImplicitPlan, TakesMoreLayersWhereCudnnNeedsASecondPass) {
  const ImplicitShape shape{DType::kFloat16, 784, 1024, 256};
  EXPECT_FALSE(BeatsCudnn(shape, {}, kHopper));
  EXPECT_TRUE(BeatsCudnn(shape, {.has_second_pass = true}, kHopper));
}

}  // namespace
}  // namespace fuseserve::ops::convolution
