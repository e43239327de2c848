// The math warps stage a tile's sums in shared memory, from where any warps can take them up by
// rows.

#pragma once

#include "ops/product/fragments.cuh"

namespace fuseserve::ops::product {

// A tile's sums, with B's scale still in them, as [row][feature].
struct StagedTile {
  // Keeps the math warps' stores in different banks, whichever operand is A.
  static constexpr int kPadding = 4;
  FUSESERVE_HOST_DEVICE static constexpr int SumBytes(int tile_b) {
    return kTileA * (tile_b + kPadding) * sizeof(float);
  }

  float* sums;
  float* magnitudes;  // Of the rows of A.

  template <int kCount>
  __device__ void Fill(const Floats<kCount>& from, const RowScales& scales, Corner corner,
                       bool a_is_weight) const {
    const auto put = [&](int at, float first, float second) {
      *reinterpret_cast<float2*>(sums + at) = {first, second};
    };
    const float2 pair{scales.Magnitude(0), scales.Magnitude(1)};
    if (corner.row_of_b == 0) *reinterpret_cast<float2*>(magnitudes + corner.row_of_a) = pair;
    if (a_is_weight) {
      constexpr int kPitch = kTileA + kPadding;
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) {
        const int at = i / 2 * 4 + i % 2;
        put((corner.row_of_b + i / 2 * 8 + i % 2) * kPitch + corner.row_of_a, from[at],
            from[at + 2]);
      }
    } else {
      constexpr int kPitch = 2 * kCount + kPadding;
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) {
        put((corner.row_of_a + i % 2) * kPitch + corner.row_of_b + i / 2 * 8, from[2 * i],
            from[2 * i + 1]);
      }
    }
  }
};

}  // namespace fuseserve::ops::product
