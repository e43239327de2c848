// The twelve wgmma instructions that multiply one K block: A from registers, B from shared memory.

#pragma once

// For tiles of B that are no power of two.
#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED

#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <utility>

#include "ops/product/fragments.cuh"
#include "ops/product/split.h"

namespace fuseserve::ops::product {

inline constexpr int kGroupThreads = 128;
inline constexpr int kGroupWarps = kGroupThreads / kWarpSize;
inline constexpr int kProducts = 3 * kSteps;

// These keep the compiler from moving uses of the registers past an asynchronous product.
template <int kCount>
__device__ __forceinline__ void Pin(Floats<kCount>& sums) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) cute::warpgroup_fence_operand(sums[i]);
}

__device__ __forceinline__ void Pin(SplitBlock& block) {
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) {
    cute::warpgroup_fence_operand(block.hi[i / 4][i % 4]);
    cute::warpgroup_fence_operand(block.lo[i / 4][i % 4]);
  }
}

// Of the operand at `start`, in units of 16 bytes.
__device__ __forceinline__ uint64_t Describe(uint32_t start) {
  cute::GmmaDescriptor descriptor;
  descriptor.bitfield.leading_byte_offset_ = 1;
  descriptor.bitfield.stride_byte_offset_ = kGroupRows * kSplitRowBytes / 16;
  descriptor.bitfield.layout_type_ = static_cast<uint8_t>(cute::SM90::GMMA::LayoutType::B128);
  descriptor.reg32_[0] += start;
  return descriptor.desc_;
}

template <int kTileB>
__device__ auto Instruction() {
  using namespace cute::SM90::GMMA;
  if constexpr (kTileB == 16) return MMA_64x16x16_F32F16F16_RS<Major::K, Major::K>();
  if constexpr (kTileB == 32) return MMA_64x32x16_F32F16F16_RS<Major::K, Major::K>();
  if constexpr (kTileB == 40) return MMA_64x40x16_F32F16F16_RS<Major::K, Major::K>();
  if constexpr (kTileB == 48) return MMA_64x48x16_F32F16F16_RS<Major::K, Major::K>();
  if constexpr (kTileB == 56) return MMA_64x56x16_F32F16F16_RS<Major::K, Major::K>();
  if constexpr (kTileB == 64) return MMA_64x64x16_F32F16F16_RS<Major::K, Major::K>();
  if constexpr (kTileB == 72) return MMA_64x72x16_F32F16F16_RS<Major::K, Major::K>();
  if constexpr (kTileB == 96) return MMA_64x96x16_F32F16F16_RS<Major::K, Major::K>();
  if constexpr (kTileB == 128) return MMA_64x128x16_F32F16F16_RS<Major::K, Major::K>();
}

template <int kCount, size_t... kIndices>
__device__ __forceinline__ void Wgmma(const uint32_t (&a)[4], uint32_t b, Floats<kCount>& sums,
                                      bool accumulate, std::index_sequence<kIndices...>) {
  using cute::SM90::GMMA::ScaleOut;
  decltype(Instruction<2 * kCount>())::fma(a[0], a[1], a[2], a[3], Describe(b), sums[kIndices]...,
                                           accumulate ? ScaleOut::One : ScaleOut::Zero);
}

// Starts sums = a times the K block of B that is `offset` bytes after `stages`. Calls
// after(products) as it goes, with how many it has issued; that must not branch, or the compiler
// serialises them. The small terms go first, so that only the last four truncate a large sum.
template <int kCount, typename After>
__device__ __forceinline__ void StartProducts(const SplitBlock& a, const char* stages, int offset,
                                              Floats<kCount>& sums, After after) {
  constexpr auto kEach = std::make_index_sequence<kCount>();
  constexpr int kStepUnits = 32 / 16;  // Descriptors count in 16 bytes.
  // In a cluster, an address also holds the block's rank, above these bits.
  constexpr uint32_t kAddressBits = (1 << 18) - 1;
  const uint32_t b_hi = ((cute::cast_smem_ptr_to_uint(stages) & kAddressBits) + offset) / 16;
  const uint32_t b_lo = b_hi + kHalfGroupBytes / 16;
  Pin(sums);
  cute::warpgroup_arrive();
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    Wgmma(a.hi[step], b_lo + step * kStepUnits, sums, step > 0, kEach);
    Wgmma(a.lo[step], b_hi + step * kStepUnits, sums, true, kEach);
    after(2 * step + 2);
  }
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    Wgmma(a.hi[step], b_hi + step * kStepUnits, sums, true, kEach);
    after(2 * kSteps + step + 1);
  }
  cute::warpgroup_commit_batch();
}

// Waits for the products. Tensor cores truncate as they accumulate, so each block starts from zero
// and is added here, times the inverse of the scale of each row of A.
template <int kCount>
__device__ __forceinline__ void AddProducts(Floats<kCount>& sums, const RowScales& scales,
                                            Floats<kCount>& total) {
  cute::warpgroup_wait<0>();
  Pin(sums);
#pragma unroll
  for (int i = 0; i < kCount; ++i) total[i] = fmaf(sums[i], scales.Undo(i / 2 % 2), total[i]);
}

}  // namespace fuseserve::ops::product
