// The float32-accurate GEMM on tensor cores. docs/accuracy.md explains the method.

#pragma once

#include <cuda_runtime_api.h>

#include "ops/product/plan.h"
#include "ops/product/skinny_plan.h"
#include "ops/product/split.h"
#include "ops/product/tail.h"

namespace fuseserve::ops::product {

// Streaming needs rows that start on 16 bytes and do not overlap.
FUSESERVE_HOST_DEVICE inline bool CanStream(const Rows& rows, int64_t k) {
  return IsAligned(rows.data) && rows.stride % 4 == 0 && rows.stride >= k;
}

// What becomes of y = x times the transposed weight, plus the bias. All arrays are contiguous.
struct Epilogue {
  static constexpr int kBytesPerPartial = 8;

  const float* bias = nullptr;
  // out = activation(y) + residual.
  float* out = nullptr;
  Activation activation = Activation::kNone;
  const float* residual = nullptr;
  // Or, with no `out`, the input of LaunchLogsumexpMishOfPartials: plan.FeatureTiles() for each
  // row.
  void* partials = nullptr;
  LogsumexpMish logsumexp{};
};

// Constant memory that a later kernel will read, and that is worth bringing into L2 meanwhile.
struct Upcoming {
  const char* data = nullptr;  // Aligned to 16.
  int64_t bytes = 0;
};

struct SplitGemm {
  GemmShape shape;
  GemmPlan plan;
  Rows x;
  // With no data, the weight is `b` and `small_weights`, and no kernel that is still running wrote
  // them. Otherwise LaunchSplit, which fills `b`, must be the stream's previous kernel.
  Rows weight{};
  SplitOperand b;
  SmallValues small_weights{};
  Epilogue epilogue;
  Upcoming upcoming{};

  [[nodiscard]] FUSESERVE_HOST_DEVICE bool WeightIsSplit() const { return weight.data == nullptr; }
  [[nodiscard]] FUSESERVE_HOST_DEVICE const Rows& A() const {
    return plan.a_is_weight ? weight : x;
  }
  [[nodiscard]] FUSESERVE_HOST_DEVICE int64_t RowsOfA() const {
    return plan.a_is_weight ? shape.features : shape.rows;
  }
};

// For Hopper, with a plan from WgmmaPlans.
cudaError_t LaunchWgmmaGemm(const SplitGemm& gemm, cudaStream_t stream);

// Of the current device, which has wgmma. It asks the driver once, and throws on a CUDA error.
const ClusterCapacity& CurrentClusterCapacity();

// For a weight that was split at load, and at most kMaxGemvRows rows that stream. It needs no plan.
cudaError_t LaunchGemv(const SplitGemm& gemm, cudaStream_t stream);

// For Hopper, a weight that was split at load, and a plan from SkinnyPlans in place of gemm.plan.
// The epilogue's arrays are aligned to 8, and it has an `out`.
cudaError_t LaunchSkinnyGemm(const SplitGemm& gemm, const SkinnyPlan& plan, cudaStream_t stream);

// For sm_80 and later, with a plan from PlanMma.
cudaError_t LaunchMmaGemm(const SplitGemm& gemm, cudaStream_t stream);

}  // namespace fuseserve::ops::product
