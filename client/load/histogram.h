#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace fuseserve::client {

// Counts latencies in bounded memory, however long a test runs.
class LatencyHistogram {
 public:
  using Duration = std::chrono::nanoseconds;

  void Record(Duration latency);
  void Merge(const LatencyHistogram& other);

  int64_t count() const { return count_; }
  // These are zero while there is no record.
  Duration Mean() const;
  Duration max() const { return max_; }
  // By nearest rank. Never below the true value, and at most 0.1% above it.
  Duration Percentile(double percent) const;

 private:
  std::vector<int64_t> buckets_;
  int64_t count_ = 0;
  double total_ns_ = 0;
  Duration max_{0};
};

}  // namespace fuseserve::client
