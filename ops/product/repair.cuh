// The slow way to a result that the split cannot be trusted with.

#pragma once

#include <cfloat>

#include "ops/product/fragments.cuh"
#include "ops/product/gemm.h"

namespace fuseserve::ops::product {

// The weight at `place`, whose halves give `restored`. It may be in the list of small values.
__device__ __forceinline__ float LookUp(const SmallValues& small, int64_t place, float restored) {
  uint32_t low = 0;
#pragma unroll 1
  for (uint32_t high = small.count; low < high;) {
    const uint32_t middle = (low + high) / 2;
    if (small.places[middle] < place) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low < small.count && small.places[low] == place ? small.values[low] : restored;
}

// Four weights from `column` on, which is a multiple of 4, and zeros past the row's end.
__device__ __forceinline__ float4 FourWeights(const SplitGemm& gemm, int feature, int column) {
  const int k = gemm.shape.k;
  if (!gemm.WeightIsSplit()) {
    return LoadFour(gemm.weight.data + feature * gemm.weight.stride, column, k);
  }
  if (column >= k) return {};
  // The inverse of the order in which split.cu stores a K block.
  const char* const row = gemm.b.Hi(column / kTileK, feature) + column % 16;
  float scaled[4];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const char* const hi = row + ((column % kTileK / 16 * 2 + i) ^ feature % kGroupRows) * 16;
    const float2 high = __half22float2(*reinterpret_cast<const __half2*>(hi));
    const float2 low = __half22float2(*reinterpret_cast<const __half2*>(hi + kHalfGroupBytes));
    scaled[2 * i] = high.x + low.x;
    scaled[2 * i + 1] = high.y + low.y;
  }
  const float undo = gemm.b.SplitRows()[feature].undo_scale;
  const auto weight = [&](int i) {
    if (fabsf(scaled[i]) > kLeastWholeScaled) return scaled[i] * undo;
    return LookUp(gemm.small_weights, int64_t{feature} * k + column + i, scaled[i] * undo);
  };
  return {weight(0), weight(1), weight(2), weight(3)};
}

struct ExactPair {
  float values[2];
  bool row_has_nan;  // Then so has every result of the row, and `values` is not set.

  // A row of x times a feature and the next one, in plain float32. The whole warp calls it, and
  // every lane gets the result.
  __device__ static ExactPair Of(const SplitGemm& gemm, int row, int feature) {
    const int k = gemm.shape.k;
    const float* const x = gemm.x.data + row * gemm.x.stride;
    float sums[2] = {};
#pragma unroll 1
    for (int start = 0; start < k; start += 4 * kWarpSize) {
      const int column = start + 4 * Lane();
      const float4 a = LoadFour(x, column, k);
      if (__any_sync(kAllLanes, isnan(a.x) || isnan(a.y) || isnan(a.z) || isnan(a.w))) {
        return {.values = {}, .row_has_nan = true};
      }
#pragma unroll 1
      for (int i = 0; i < 2; ++i) {
        const int of = min(feature + i, static_cast<int>(gemm.shape.features) - 1);
        const float4 b = FourWeights(gemm, of, column);
        const float dot = fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, a.w * b.w)));
        sums[0] += i == 0 ? dot : 0.0f;
        sums[1] += i == 1 ? dot : 0.0f;
      }
    }
    return {{SumOverLanes(sums[0], kWarpSize), SumOverLanes(sums[1], kWarpSize)}, false};
  }
};

// A pair must be finite, and large enough that the bits lost in the split do not show.
__device__ __forceinline__ bool IsTrusted(float first, float second, float least) {
  const float size = fabsf(first) + fabsf(second);
  return (size >= least) & (size <= FLT_MAX);
}

// Of a pair of results: a row, and the first of two features.
struct Place {
  int row;
  int feature;
};

// The warp computes again each pair of `y` that has its bit set in `doubtful`, at place(pair). A
// row with a NaN needs that only once.
template <int kCount, typename PlaceOf>
__device__ __forceinline__ void RepairPairs(const SplitGemm& gemm, uint32_t doubtful, PlaceOf place,
                                            Floats<kCount>& y) {
  while (const uint32_t owners = __ballot_sync(kAllLanes, doubtful != 0)) {
    const int owner = __ffs(owners) - 1;
    const int pair = __shfl_sync(kAllLanes, __ffs(doubtful) - 1, owner);
    const int row = __shfl_sync(kAllLanes, place(pair).row, owner);
    const int feature = __shfl_sync(kAllLanes, place(pair).feature, owner);
    const ExactPair exact = ExactPair::Of(gemm, row, feature);
    uint32_t settled = Lane() == owner ? 1u << pair : 0;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      settled |= uint32_t{exact.row_has_nan && place(i).row == row} << i;
    }
    doubtful &= ~settled;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (settled >> i / 2 & 1) y[i] = exact.row_has_nan ? NAN : exact.values[i % 2];
    }
  }
}

}  // namespace fuseserve::ops::product
