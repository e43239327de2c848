// The arithmetic of a load test: percentiles, and what counts as the expected reply.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "client/load/compare.h"
#include "client/load/histogram.h"
#include "tests/client/tensors.h"

namespace fuseserve::client {
namespace {

using Duration = LatencyHistogram::Duration;
using testing::HasSubstr;
using testing::Optional;

TEST(LatencyHistogram, UsesTheNearestRank) {
  LatencyHistogram histogram;
  EXPECT_EQ(histogram.Percentile(50).count(), 0);
  for (int i = 1000; i >= 1; --i) histogram.Record(Duration(2 * i));
  EXPECT_EQ(histogram.Percentile(0).count(), 2);
  EXPECT_EQ(histogram.Percentile(50).count(), 1000);
  EXPECT_EQ(histogram.Percentile(50.01).count(), 1002);
  EXPECT_EQ(histogram.Percentile(99.9).count(), 1998);
  EXPECT_EQ(histogram.Percentile(100).count(), 2000);
  EXPECT_EQ(histogram.Mean().count(), 1001);
}

TEST(LatencyHistogram, MergedPercentilesAreWithinATenthOfAPercent) {
  std::mt19937_64 random(1);
  std::vector<int64_t> values;
  LatencyHistogram merged;
  LatencyHistogram other;
  for (int i = 0; i < 10000; ++i) {
    values.push_back(static_cast<int64_t>(random() >> (20 + random() % 44)));
    (i % 3 == 0 ? merged : other).Record(Duration(values.back()));
  }
  merged.Merge(other);
  std::ranges::sort(values);
  EXPECT_EQ(merged.count(), 10000);
  EXPECT_EQ(merged.max().count(), values.back());
  for (int percent = 1; percent <= 100; ++percent) {
    const int64_t exact = values[percent * 100 - 1];
    EXPECT_GE(merged.Percentile(percent).count(), exact);
    EXPECT_LE(merged.Percentile(percent).count(), exact + exact / 1000);
  }
}

Tensor Floats(const std::vector<float>& values) { return MakeTensor(kFp32, {2, 2}, values); }

TEST(FindDifference, JudgesEachRowRelativeToItsOwnSize) {
  const Tensor expected = Floats({3e6, 4e6, 3e-9, 4e-9});
  EXPECT_EQ(FindDifference(Floats({3e6 + 40, 4e6, 3e-9, 4e-9}), expected, 1e-5), std::nullopt);
  EXPECT_THAT(FindDifference(Floats({3e6 + 60, 4e6, 3e-9, 4e-9}), expected, 1e-5),
              Optional(HasSubstr("row 0 of 'x' has a relative error of 1.2e-05")));
  EXPECT_THAT(FindDifference(Floats({3e6, 4e6, 0, 0}), expected, 1e-5),
              Optional(HasSubstr("row 1")));
}

TEST(FindDifference, WantsNansAndInfinitiesInTheSamePlaces) {
  const Tensor expected = MakeTensor<double>(kFp64, {2, 2}, {NAN, 1, INFINITY, 0});
  EXPECT_EQ(FindDifference(Floats({NAN, 1, INFINITY, 0}), expected, 0), std::nullopt);
  EXPECT_NE(FindDifference(Floats({0, 1, INFINITY, 0}), expected, 1), std::nullopt);
  EXPECT_NE(FindDifference(Floats({NAN, NAN, INFINITY, 0}), expected, 1), std::nullopt);
  EXPECT_NE(FindDifference(Floats({NAN, 1, -INFINITY, 0}), expected, 1), std::nullopt);
}

TEST(FindDifference, ReadsHalfPrecision) {
  const Tensor half = MakeTensor<uint16_t>(kFp16, {2, 2}, {0xc100, 0x0001, 0x7c00, 0x7e00});
  const Tensor brain = MakeTensor<uint16_t>(kBf16, {2, 2}, {0xc020, 0x3380, 0x7f80, 0x7fc0});
  const Tensor expected = Floats({-2.5, 0x1p-24, INFINITY, NAN});
  EXPECT_EQ(FindDifference(half, expected, 0), std::nullopt);
  EXPECT_EQ(FindDifference(brain, expected, 0), std::nullopt);
}

TEST(FindDifference, WantsEverythingElseEqual) {
  const Tensor big = MakeTensor<int64_t>(kInt64, {1}, {INT64_MAX});
  EXPECT_EQ(FindDifference(big, big, 0), std::nullopt);
  EXPECT_NE(FindDifference(MakeTensor<int64_t>(kInt64, {1}, {INT64_MAX - 1}), big, 1),
            std::nullopt);
  EXPECT_NE(FindDifference(MakeStrings({1}, {"a"}), MakeStrings({1}, {"b"}), 1), std::nullopt);
  EXPECT_THAT(FindDifference(Floats({1, 2, 3, 4}), big, 1),
              Optional(HasSubstr("'x' is FP32 [2, 2], but INT64 [1] was expected")));
}

}  // namespace
}  // namespace fuseserve::client
