#include <algorithm>
#include <cstdio>
#include <vector>

#include "bench/tune/timing.h"
#include "ops/softmax/kernel.h"

namespace fuseserve::tune {
namespace {

using ops::DType;
using ops::softmax::SoftmaxPlan;
using ops::softmax::SoftmaxShape;

constexpr int64_t kArrayBytes = int64_t{1} << 30;

std::vector<SoftmaxPlan> Candidates(const SoftmaxShape& shape) {
  const bool has_many_rows = shape.outer > 512;
  std::vector<SoftmaxPlan> plans;
  for (const int packs : ops::softmax::kHeldPacks) {
    for (const int cluster : {1, 2, 4, 8, 16}) {
      SoftmaxPlan plan = ops::softmax::HeldPlan(shape, packs, cluster);
      const int64_t room = int64_t{plan.threads} * packs * cluster * ops::PackSize(shape.type);
      const bool is_spread_thin = has_many_rows && cluster > 1 && plan.threads * packs < 512;
      if (cluster > ops::CurrentGpu().max_cluster ||
          plan.threads > ops::softmax::MaxHeldThreads(packs) || room > 2 * shape.width ||
          is_spread_thin) {
        continue;
      }
      plans.push_back(plan);
    }
  }
  return plans;
}

void TuneShape(const SoftmaxShape& shape, const void* x, void* out, int shown) {
  const int64_t bytes = shape.outer * shape.width * ops::ByteSize(shape.type);
  const int calls = bytes > kArrayBytes / 8 ? 1 : 10;
  const double copy =
      Microseconds(calls, [&](int, cudaStream_t stream) { Copy(out, x, bytes, stream); });
  const auto time = [&](const SoftmaxPlan& plan) {
    return Microseconds(calls, [&](int, cudaStream_t stream) {
      Check(LaunchSoftmax({.shape = shape, .x = x, .out = out, .dropout = {}}, plan, stream));
    });
  };
  std::printf("f%d %ldx%ld copy %.1f", 8 * ops::ByteSize(shape.type), shape.outer, shape.width,
              copy);
  PrintRanked(PlanSoftmax(shape, ops::CurrentGpu()), Candidates(shape), shown, time,
              [&](const SoftmaxPlan& plan, double microseconds) {
                std::printf(" | %dp %dt %dc %.1f %.0f%%", plan.packs, plan.threads, plan.cluster,
                            microseconds, 100 * copy / microseconds);
              });
}

}  // namespace

void TuneSoftmax(int shown) {
  std::puts("packs, threads, cluster, microseconds, share of copy speed; the chosen plan is first");
  for (const DType type : {DType::kFloat32, DType::kBFloat16}) {
    const void* x = RandomArray(type, kArrayBytes, 0);
    void* out = RandomArray(type, kArrayBytes, 0);
    for (const int64_t width : {16,    32,    64,     128,    129,    197,    256,    384,   513,
                                768,   1024,  2049,   3000,   4096,   8192,   12001,  16384, 32768,
                                50257, 65537, 100000, 131072, 200001, 262144, 300001, 393216}) {
      TuneShape({type, kArrayBytes / ops::ByteSize(type) / width, width}, x, out, shown);
    }
    for (const int64_t width : {128, 1000, 4096, 16384, 50257, 393216}) {
      for (const int64_t rows : {1, 8, 64, 512}) TuneShape({type, rows, width}, x, out, shown);
    }
  }
}

}  // namespace fuseserve::tune
