#include "ops/product/skinny_plan.h"

#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "tests/ops/hopper.h"
#include "tests/ops/random_size.h"

namespace fuseserve::ops::product {
namespace {

TEST(SkinnyPlan, EveryPlanCoversTheGemmInOneWave) {
  std::mt19937_64 random(1);
  int seen = 0;
  for (int trial = 0; trial < 300 && !HasFailure(); ++trial) {
    const GemmShape shape{RandomSize(random), 2 * RandomSize(random), 4 * RandomSize(random)};
    SCOPED_TRACE(testing::Message() << shape.rows << " x " << shape.features << " x " << shape.k);
    for (const SkinnyPlan& plan : SkinnyPlans(shape, kCapacity)) {
      ++seen;
      EXPECT_TRUE(std::has_single_bit(static_cast<unsigned>(plan.parts)));
      EXPECT_EQ(plan.row_tiles, CeilDiv(shape.rows, kSkinnyRows));
      EXPECT_EQ(plan.blocks, plan.row_tiles * CeilDiv(shape.features, plan.tile_b) * plan.parts);
      EXPECT_LE(plan.blocks / plan.parts, kCapacity[plan.parts]);
      EXPECT_GE(plan.stages * plan.parts * kTileK, shape.k);
      EXPECT_LT((plan.parts - 1) * kTileK, shape.k);
      EXPECT_LE(plan.SharedBytes(), kHopper.max_shared_bytes);
    }
  }
  EXPECT_GT(seen, 1000);
}

TEST(SkinnyPlan, EachLayerOfOneBertRowFillsMostOfTheGpu) {
  for (const auto& [features, k] : {std::pair{2304, 768}, {768, 768}, {3072, 768}, {768, 3072}}) {
    EXPECT_GE(PlanSkinny({128, features, k}, kCapacity).value().blocks, 80) << features << " " << k;
  }
}

TEST(SkinnyPlan, WhatDoesNotFitHasNone) {
  EXPECT_FALSE(PlanSkinny({4096, 768, 768}, kCapacity));
  EXPECT_FALSE(PlanSkinny({8, 8192, 8192}, kCapacity));
  EXPECT_FALSE(PlanSkinny({8, 769, 768}, kCapacity));
  EXPECT_FALSE(PlanSkinny({int64_t{1} << 30, 2, 4}, kCapacity));
}

}  // namespace
}  // namespace fuseserve::ops::product
