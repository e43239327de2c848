// What a math thread holds of a tile. wgmma and mma.sync lay it out alike.

#pragma once

#include "ops/common/reduce.cuh"
#include "ops/product/halves.cuh"
#include "ops/product/plan.h"

namespace fuseserve::ops::product {

inline constexpr int kMathThreads = kMathWarps * kWarpSize;
// Tensor-core instructions, each with a K of 16, in a K block.
inline constexpr int kSteps = kTileK / 16;

// Tells the compiler that a value is the same across the warp. Otherwise it takes each loop that
// depends on the value for divergent, and keeps all that follows out of the uniform registers.
__device__ __forceinline__ uint32_t Uniform(uint32_t value) {
  return __shfl_sync(kAllLanes, value, 0);
}

__device__ __forceinline__ int Lane() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int Warp() { return threadIdx.x / kWarpSize; }

// A thread has rows RowOfA() + a of the A tile, for a = 0 and 1, and rows RowOfB() + 8 j + b of the
// B tile, for b = 0 and 1. Their product is at 4 j + 2 a + b of its sums. Two quads that use shared
// memory together are four rows apart, and so in different banks.
__device__ __forceinline__ int RowOfA(uint32_t thread = threadIdx.x) {
  const int quad = thread % kWarpSize / 4;
  return thread / kWarpSize * (kTileA / kMathWarps) + (quad & 4) * 2 + (quad & 1) * 4 + (quad & 2);
}
__device__ __forceinline__ int RowOfB() { return Lane() % 4 * 2; }

// Those two, for where asking for the thread's number would be slow.
struct Corner {
  int row_of_a = RowOfA();
  int row_of_b = RowOfB();
};

struct SplitBlock {
  uint32_t hi[kSteps][4];
  uint32_t lo[kSteps][4];
};

// The powers of two by which a thread multiplies its two rows of A before it splits them.
struct RowScales {
  // A row that never outgrows this, such as one of zeros, is split without loss.
  static constexpr float kFirst = 0x1p126f;

  float of[2] = {kFirst, kFirst};

  __device__ float Undo(int a) const {
    return __uint_as_float((2 * 127u << 23) - __float_as_uint(of[a]));
  }

  // The magnitude that SplitRow::trusted_from wants for the row.
  __device__ float Magnitude(int a) const { return of[a] == kFirst ? 0.0f : 0x1p14f * Undo(a); }
};

// The leading bits of the largest magnitude that a thread holds of each of its two rows, and the
// same for the rest of its quad. Each is raised so that it reaches a power of two just when it
// would round to one in float16.
struct QuadLargest {
  __nv_bfloat162 of[4];
};

// A thread's share of two rows of A, one K block at a time. A row keeps its scale until a value
// outgrows it, so the threads of a quad seldom need to confer.
struct RowsOfA {
  // Columns 16 step + 4 (lane % 4) and the three after it.
  float4 raw[2][kSteps];
  RowScales scales;

  // From global memory. `from` is where the thread's columns start in each of its rows, and `left`
  // is how many follow. As plain loads these could sink to where their latency would show.
  __device__ void Load(const float* const (&from)[2], int left) {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const int column = i / 2 * 16;
      float4& to = raw[i % 2][i / 2];
      to = {};
      asm volatile(
          "{ .reg .pred p; setp.gt.s32 p, %5, %6; @p ld.global.v4.f32 {%0, %1, %2, %3}, [%4]; }"
          : "+f"(to.x), "+f"(to.y), "+f"(to.z), "+f"(to.w)
          : "l"(from[i % 2] + column), "r"(left), "r"(column)
          : "memory");
    }
  }

  // With the present scales. Unless it follows Rescale, the whole warp must then ask Overflowed.
  __device__ SplitBlock Split() const {
    SplitBlock block;
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const int step = i / 2;
      const int a = i % 2;
      const float4& values = raw[a][step];
      SplitPair(values.x, values.y, scales.of[a], block.hi[step][a], block.lo[step][a]);
      SplitPair(values.z, values.w, scales.of[a], block.hi[step][a + 2], block.lo[step][a + 2]);
    }
    return block;
  }

  // No shuffle waits for another, so they cost one trip through the shared-memory queue.
  __device__ QuadLargest Measure() const {
    const auto raised = [&](int a) { return __float_as_uint(Largest(raw[a])) + 0x1000; };
    const uint32_t own = __byte_perm(raised(0), raised(1), 0x7632);
    QuadLargest largest;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      largest.of[i] = BitCast<__nv_bfloat162>(i == 0 ? own : __shfl_xor_sync(kAllLanes, own, i));
    }
    return largest;
  }

  // Makes `raw` fit, with room for values eight times as large. A row's bits never depend on
  // another row.
  __device__ void Rescale(const QuadLargest& quad) {
    const float2 of_rows = __bfloat1622float2(
        __hmax2(__hmax2(quad.of[0], quad.of[1]), __hmax2(quad.of[2], quad.of[3])));
#pragma unroll
    for (int a = 0; a < 2; ++a) {
      const float largest = a == 0 ? of_rows.x : of_rows.y;
      float& scale = scales.of[a];
      scale = largest * scale >= 0x1p16f ? Scale::For(4.0f * largest).apply : scale;
    }
  }
};

// Whether any lane needs Rescale. A lo half is at most 16 unless its hi half
// overflowed, so eight products tell of all of them.
__device__ __forceinline__ bool Overflowed(const SplitBlock& block) {
  __half2 sums[2] = {};
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i) {
    const uint32_t (&lo)[4] = block.lo[i / 2];
    sums[i % 2] =
        __hfma2(BitCast<__half2>(lo[i % 2]), BitCast<__half2>(lo[i % 2 + 2]), sums[i % 2]);
  }
  const bool is_finite = __hblt2(__habs2(__hadd2(sums[0], sums[1])), __float2half2_rn(INFINITY));
  return __any_sync(kAllLanes, !is_finite);
}

}  // namespace fuseserve::ops::product
