#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "ops/product/plan.h"
#include "tests/ops/hopper.h"
#include "tests/ops/random_size.h"

namespace fuseserve::ops::product {
namespace {

constexpr OperandForms kBothStream{.x_streams = true, .weight_streams = true};
constexpr OperandForms kSplitAtLoad{.x_streams = true, .weight_is_split = true};

GemmPlan Plan(const GemmShape& shape, OperandForms forms) {
  return PlanWgmma(shape, forms, kCapacity).value();
}

void ExpectEachBlockOfEachTileOnce(const GemmShape& shape, const GemmPlan& plan) {
  EXPECT_GE(plan.a_tiles * kTileA, plan.a_is_weight ? shape.features : shape.rows);
  EXPECT_GE(plan.b_tiles * plan.tile_b, plan.a_is_weight ? shape.rows : shape.features);
  EXPECT_GE(plan.k_blocks * kTileK, shape.k);
  // Parts come in order of K, so each tile's next item must begin where its last one ended.
  std::vector<int> reached(static_cast<size_t>(plan.a_tiles) * plan.b_tiles);
  for (int index = 0; index < plan.Items(); ++index) {
    const WorkItem item = plan.Item(index);
    ASSERT_LT(item.b_tile, plan.b_tiles);
    ASSERT_LT(item.begin, item.end);
    ASSERT_EQ(item.parts == 1, item.end - item.begin == plan.k_blocks);
    if (item.parts > 1) {
      // A shared tile is its blocks' last, and its first part opens a cluster.
      ASSERT_GE(index + plan.blocks, plan.Items());
      ASSERT_LT(index % plan.blocks, plan.shared_tiles * plan.parts);
      ASSERT_EQ(item.begin == 0, index % plan.blocks % plan.parts == 0);
    }
    int& k_block = reached.at(item.a_tile * plan.b_tiles + item.b_tile);
    ASSERT_EQ(k_block, item.begin);
    k_block = item.end;
  }
  EXPECT_EQ(reached, std::vector<int>(reached.size(), plan.k_blocks));
}

TEST(GemmPlan, ItemsCoverTheGemmExactlyOnce) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 300 && !HasFailure(); ++trial) {
    const GemmShape shape{RandomSize(random), RandomSize(random), RandomSize(random)};
    SCOPED_TRACE(testing::Message() << shape.rows << " x " << shape.features << " x " << shape.k);
    ClusterCapacity capacity = kCapacity;
    for (int parts = 1; parts <= kMaxParts && trial % 3 == 0; ++parts) {
      capacity[parts] = (3 + trial % 120) / parts;
    }
    for (const GemmPlan& plan : WgmmaPlans(shape, kBothStream, capacity)) {
      EXPECT_EQ(plan.blocks % plan.parts, 0);
      EXPECT_LE(plan.blocks / plan.parts, capacity[plan.parts]);
      ExpectEachBlockOfEachTileOnce(shape, plan);
    }
    const GemmPlan plan =
        PlanMma({shape.rows, shape.features, RoundUp(shape.k, 4)}, kBothStream, 108).value();
    EXPECT_EQ(plan.blocks, plan.Items());
    ExpectEachBlockOfEachTileOnce(shape, plan);
  }
}

TEST(GemmPlan, StreamsTheLargerOperandIfItMay) {
  EXPECT_TRUE(Plan({8, 8192, 8192}, kBothStream).a_is_weight);
  EXPECT_FALSE(Plan({65536, 256, 1024}, kBothStream).a_is_weight);
  EXPECT_TRUE(Plan({65536, 256, 1024}, {.weight_streams = true}).a_is_weight);
  EXPECT_FALSE(Plan({8, 8192, 8192}, kSplitAtLoad).a_is_weight);
  EXPECT_FALSE(PlanMma({8, 8192, 8192}, kSplitAtLoad, 108).value().a_is_weight);
  EXPECT_FALSE(PlanWgmma({8, 8, 8}, {}, kCapacity));
}

TEST(GemmPlan, AFewRowsStillFillTheGpu) {
  EXPECT_GE(Plan({1, 8192, 8192}, kBothStream).blocks, 128);
  EXPECT_GT(Plan({128, 768, 3072}, kSplitAtLoad).parts, 1);
}

TEST(GemmPlan, TheLibraryWinsTinyGemmsAndLosesLargeOnes) {
  const auto split_wins = [](const GemmShape& shape) {
    return EstimateWgmmaMicroseconds(shape, kBothStream, Plan(shape, kBothStream)) <
           EstimateLibraryMicroseconds(shape);
  };
  EXPECT_FALSE(split_wins({1, 64, 64}));
  EXPECT_TRUE(split_wins({1024, 8192, 8192}));
  EXPECT_TRUE(split_wins({128, 768, 3072}));
}

TEST(GemmPlan, OnlyAShortGemmPrefetchesAndOnlyWhatL2Holds) {
  constexpr int64_t kWeightBytes = 768 * 3072 * 4;
  EXPECT_EQ(BytesToPrefetch({128, 3072, 768}, kWeightBytes), kWeightBytes);
  EXPECT_EQ(BytesToPrefetch({4096, 3072, 768}, kWeightBytes), 0);
  EXPECT_EQ(BytesToPrefetch({128, 3072, 768}, 10 * kWeightBytes), 0);
}

TEST(GemmPlan, AVeryLongKIsLeftToTheLibrary) {
  EXPECT_TRUE(FitsSplitGemm({8, 8, 32768}));
  EXPECT_FALSE(FitsSplitGemm({8, 8, 32769}));
}

}  // namespace
}  // namespace fuseserve::ops::product
