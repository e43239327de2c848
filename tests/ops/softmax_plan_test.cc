#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "ops/softmax/plan.h"

#include "tests/ops/hopper.h"
#include "tests/ops/random_size.h"

namespace fuseserve::ops::softmax {
namespace {

using Kernel = SoftmaxPlan::Kernel;

constexpr Gpu kSlice{.sm_count = 14, .max_threads_per_sm = 2048, .max_cluster = 7};
constexpr Gpu kTuring{.sm_count = 40, .max_threads_per_sm = 1024, .max_cluster = 1};

void ExpectLaunchable(const SoftmaxPlan& plan, const Gpu& gpu) {
  if (plan.kernel == Kernel::kNarrow) return;
  const int block = plan.threads * plan.rows_per_block;
  EXPECT_LE(block, plan.kernel == Kernel::kHeld ? MaxHeldThreads(plan.packs) : 1024);
  EXPECT_EQ(block % kWarpSize, 0);
  EXPECT_LE(plan.cluster, gpu.max_cluster);
  if (plan.kernel == Kernel::kColumns || plan.threads <= kWarpSize) {
    EXPECT_TRUE(std::has_single_bit(static_cast<unsigned>(plan.threads)));
    EXPECT_EQ(plan.cluster, 1);
  } else {
    EXPECT_EQ(plan.rows_per_block, 1);
  }
}

void ExpectEveryRowHeld(const SoftmaxShape& shape, const SoftmaxPlan& plan) {
  const int pack_size = PackSize(shape.type);
  const int team = plan.threads * plan.cluster;
  EXPECT_TRUE(plan.threads >= kWarpSize || plan.packs <= kMaxSmallTeamPacks);
  for (int64_t row = 0; row < 64; ++row) {
    const RowLayout layout = RowLayout::Of(row * shape.width, shape.width, pack_size, team);
    ASSERT_EQ(layout.head + layout.packs * pack_size + layout.tail, shape.width);
    ASSERT_TRUE(layout.packs == 0 || (row * shape.width + layout.head) % pack_size == 0);
    ASSERT_LE(layout.packs, int64_t{team} * plan.packs);
    ASSERT_LE(layout.head + layout.tail, team);
  }
}

TEST(SoftmaxPlan, EveryPlanCanLaunchAndCoversItsRows) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 20000 && !HasFailure(); ++trial) {
    const SoftmaxShape shape{.type = trial % 2 == 0 ? DType::kFloat32 : DType::kBFloat16,
                             .outer = RandomSize(random, 24),
                             .width = trial < 4000 ? trial / 2 + 1 : RandomSize(random, 33),
                             .inner = trial % 7 == 0 ? RandomSize(random, 16) : 1};
    SCOPED_TRACE(testing::Message() << shape.outer << " x " << shape.width << " x " << shape.inner);
    for (const Gpu& gpu : {kHopper, kSlice, kTuring}) {
      const SoftmaxPlan plan = PlanSoftmax(shape, gpu);
      ExpectLaunchable(plan, gpu);
      ExpectLaunchable(PlanSoftmaxBackward(shape, gpu), gpu);
      if (plan.kernel == Kernel::kHeld) ExpectEveryRowHeld(shape, plan);
    }
  }
}

TEST(SoftmaxPlan, TheReferenceRowIsReadOnceOnlyWithClusters) {
  const SoftmaxShape shape{.type = DType::kFloat32, .outer = 4096, .width = 393216};
  EXPECT_EQ(PlanSoftmax(shape, kHopper).kernel, Kernel::kHeld);
  EXPECT_EQ(PlanSoftmax(shape, kHopper).cluster, 16);
  EXPECT_EQ(PlanSoftmax(shape, kTuring).kernel, Kernel::kStreamed);
}

TEST(RowLayout, EdgesAreTheElementsOutsideThePacks) {
  const RowLayout layout =
      RowLayout::Of(/*start=*/5, /*width=*/13, /*pack_size=*/4, /*team_size=*/8);
  EXPECT_EQ(layout.packs, 2);
  EXPECT_EQ(layout.EdgePosition(2, 4), 2);
  EXPECT_EQ(layout.EdgePosition(3, 4), 11);
  EXPECT_EQ(layout.EdgePosition(4, 4), 12);
}

}  // namespace
}  // namespace fuseserve::ops::softmax
