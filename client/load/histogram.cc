#include "client/load/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fuseserve::client {
namespace {

// Each doubling of the value is cut into 1024 buckets. Values below 2048 have one each.
constexpr int kFractionBits = 10;

size_t BucketOf(uint64_t value) {
  const int shift = std::max(static_cast<int>(std::bit_width(value)) - kFractionBits - 1, 0);
  return (static_cast<size_t>(shift) << kFractionBits) + (value >> shift);
}

uint64_t LargestValueIn(size_t bucket) {
  const size_t shift = std::max<size_t>(bucket >> kFractionBits, 1) - 1;
  return ((bucket - (shift << kFractionBits) + 1) << shift) - 1;
}

}  // namespace

void LatencyHistogram::Record(Duration latency) {
  latency = std::max(latency, Duration::zero());
  const size_t bucket = BucketOf(latency.count());
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  ++buckets_[bucket];
  ++count_;
  total_ns_ += static_cast<double>(latency.count());
  max_ = std::max(max_, latency);
}

void LatencyHistogram::Merge(const LatencyHistogram& other) {
  buckets_.resize(std::max(buckets_.size(), other.buckets_.size()));
  for (size_t i = 0; i < other.buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  total_ns_ += other.total_ns_;
  max_ = std::max(max_, other.max_);
}

LatencyHistogram::Duration LatencyHistogram::Mean() const {
  return Duration(count_ == 0 ? 0 : std::llround(total_ns_ / static_cast<double>(count_)));
}

LatencyHistogram::Duration LatencyHistogram::Percentile(double percent) const {
  // A whole rank can come out a rounding error too high, which must not mean the next one.
  const double exact_rank = percent * static_cast<double>(count_) / 100;
  int64_t remaining = std::max<int64_t>(std::llround(std::ceil(exact_rank - 1e-6)), 1);
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    remaining -= buckets_[bucket];
    if (remaining <= 0) return std::min(max_, Duration(LargestValueIn(bucket)));
  }
  return max_;
}

}  // namespace fuseserve::client
