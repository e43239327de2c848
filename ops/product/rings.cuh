// The wgmma kernel's shared memory, and the loader threads that fill it.

#pragma once

#include <cuda.h>
#include <cutlass/arch/barrier.h>

#include <cuda/ptx>
#include <cute/arch/copy_sm90_tma.hpp>

#include "ops/common/hopper.cuh"
#include "ops/common/launch.cuh"
#include "ops/product/epilogue.cuh"
#include "ops/product/wgmma.cuh"

namespace fuseserve::ops::product {

inline constexpr int kMathGroups = kMathThreads / kGroupThreads;
inline constexpr int kWriterWarps = 4;

// A warpgroup's rows of A arrive in boxes as wide as the swizzle: two for each K block.
inline constexpr int kBoxRows = kTileA / kMathGroups;
inline constexpr int kBoxColumns = kSwizzleBytes / sizeof(float);
inline constexpr int kBoxBytes = kBoxRows * kSwizzleBytes;
inline constexpr int kStageBytesA = 2 * kBoxBytes;

inline constexpr int kMaxStages = 8;

struct Ring {
  cutlass::arch::ClusterTransactionBarrier full[kMaxStages];
  cutlass::arch::ClusterBarrier empty[kMaxStages];

  // By one thread. Lanes would take turns, with a fence for each barrier.
  __device__ void Init(int reading_warps) {
#pragma unroll
    for (int stage = 0; stage < kMaxStages; ++stage) {
      full[stage].init(1);
      empty[stage].init(reading_warps);
    }
  }
};

// The swizzle repeats every 1024 bytes of address.
struct alignas(1024) Shared {
  static constexpr int kArenaBytes = 226 * 1024;

  char arena[kArenaBytes];
  float magnitudes[kTileA];
  // A's stage is free once it is in registers, long before B's, so each has its own ring.
  Ring a_rings[kMathGroups];
  Ring b_ring;
  cutlass::arch::ClusterBarrier staged;   // The writer warps may take up a tile.
  cutlass::arch::ClusterBarrier written;  // They have finished with it.
  WorkItem last_item;
};

// The arena holds the stages of B, then those of A for each warpgroup, and at its end the staged
// tile. Where each block has only one tile, that takes the rings' place.
struct ArenaLayout {
  int b_stages;
  int a_stages;
  int a_offset;
  int staged_offset;

  static ArenaLayout For(const SplitGemm& gemm) {
    const GemmPlan& plan = gemm.plan;
    const int staged_offset = Shared::kArenaBytes - StagedTile::SumBytes(plan.tile_b);
    const int bytes = plan.Items() > plan.blocks ? staged_offset : Shared::kArenaBytes;
    // A weight comes from device memory, and x mostly from L2, so the weight's ring is the deeper.
    const int a_stage_bytes = kMathGroups * kStageBytesA;
    const int b_stage_bytes = plan.tile_b * kSplitRowBytes;
    const int least_a_stages = plan.a_is_weight ? 4 : 3;
    const int b_stages =
        std::clamp((bytes - least_a_stages * a_stage_bytes) / b_stage_bytes, 3, kMaxStages);
    const int a_offset = b_stages * b_stage_bytes;
    return {b_stages, (bytes - a_offset) / a_stage_bytes, a_offset, staged_offset};
  }

  __device__ int StageOfA(int group, int stage) const {
    return a_offset + (stage * kMathGroups + group) * kStageBytesA;
  }
  __device__ StagedTile Staged(Shared& shared) const {
    return {reinterpret_cast<float*>(shared.arena + staged_offset), shared.magnitudes};
  }
};

// The copy engine is slow to fill rows past the end with zeros, so a last, short box has its own
// description. The stage's other rows keep what they held, and their results are never written out.
// A stage's first box is always whole, so that they never hold rubbish, which would need rescaling.
struct MapsOfA {
  CUtensorMap whole;
  CUtensorMap last;
};

// A place in a ring, and the parity of its round.
struct Cursor {
  int stage = 0;
  uint32_t phase = 0;

  __device__ void Advance(int stages) {
    const bool wraps = ++stage == stages;
    stage = wraps ? 0 : stage;
    phase ^= wraps;
  }
};

// For each of the block's items, calls start(item). That returns a function of (k_block, stage,
// barrier), which is called for each K block as a stage comes free.
template <typename Start>
__device__ __forceinline__ void FillRing(const GemmPlan& plan, Ring& ring, int stages,
                                         bool awaits_previous_kernel, Start start) {
  Cursor at;
#pragma unroll 1
  for (int index = blockIdx.x; index < plan.Items(); index += plan.blocks) {
    const WorkItem item = plan.Item(index);
    const auto load = start(item);
    if (awaits_previous_kernel) AwaitPreviousKernel();
#pragma unroll 1
    for (int k_block = item.begin; k_block < item.end; ++k_block, at.Advance(stages)) {
      ring.empty[at.stage].wait(at.phase ^ 1);
      // Orders the warps' plain reads of the stage before the copy engine's writes.
      cutlass::arch::fence_view_async_shared();
      load(k_block, at.stage, ring.full[at.stage]);
    }
  }
}

// Of the box that starts at `first_row`. Whole fours of rows keep stale values out of a pair.
FUSESERVE_HOST_DEVICE inline int RowsInBox(const SplitGemm& gemm, int first_row) {
  const int left = (static_cast<int>(gemm.RowsOfA()) + 3) / 4 * 4 - first_row;
  return left < 0 ? 0 : left < kBoxRows ? left : kBoxRows;
}

__device__ __forceinline__ void LoadA(const SplitGemm& gemm, const ArenaLayout& layout,
                                      const MapsOfA& maps, Shared& shared, int group) {
  using Hint = cute::TMA::CacheHintSm90;
  const GemmPlan& plan = gemm.plan;
  const auto hint =
      static_cast<uint64_t>(plan.b_tiles == 1 ? Hint::EVICT_FIRST : Hint::EVICT_NORMAL);
  int unused_stages = layout.a_stages;
  const auto start = [&](const WorkItem& item) {
    const int first_row = item.a_tile * kTileA + group * kBoxRows;
    return [&, first_row](int k_block, int stage, auto& full) {
      const int rows = unused_stages > 0 ? kBoxRows : RowsInBox(gemm, first_row);
      const CUtensorMap* const map = rows == kBoxRows ? &maps.whole : &maps.last;
      unused_stages = max(unused_stages - 1, 0);
      full.arrive_and_expect_tx(2 * rows * kSwizzleBytes);
      if (rows == 0) return;
#pragma unroll
      for (int box = 0; box < 2; ++box) {
        cute::SM90_TMA_LOAD_2D::copy(map, reinterpret_cast<uint64_t*>(&full), hint,
                                     shared.arena + layout.StageOfA(group, stage) + box * kBoxBytes,
                                     k_block * kTileK + box * kBoxColumns, first_row);
      }
    };
  };
  FillRing(plan, shared.a_rings[group], layout.a_stages, gemm.WeightIsSplit(), start);
}

__device__ __forceinline__ void LoadB(const SplitGemm& gemm, const ArenaLayout& layout,
                                      Shared& shared) {
  namespace ptx = cuda::ptx;
  const GemmPlan& plan = gemm.plan;
  const auto start = [&](const WorkItem& item) {
    const int first_row = item.b_tile * plan.tile_b;
    const uint32_t bytes = gemm.b.TileBytes(first_row, plan.tile_b);
    const char* const first = gemm.b.Hi(0, first_row);
    return [&, first, bytes](int k_block, int stage, auto& full) {
      full.arrive_and_expect_tx(bytes);
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global,
                         shared.arena + stage * plan.tile_b * kSplitRowBytes,
                         first + k_block * gemm.b.BlockBytes(), bytes,
                         reinterpret_cast<uint64_t*>(&full));
    };
  };
  FillRing(plan, shared.b_ring, layout.b_stages, !gemm.WeightIsSplit(), start);
}

// The blocks share the work. It waits for the previous kernel, whose own reads come first.
__device__ __forceinline__ void PrefetchUpcoming(const Upcoming& upcoming) {
  constexpr int kPieceBytes = 8192;
  AwaitPreviousKernel();
#pragma unroll 1
  for (int64_t at = blockIdx.x * kPieceBytes; at + kPieceBytes <= upcoming.bytes;
       at += gridDim.x * kPieceBytes) {
    PrefetchToL2(upcoming.data + at, kPieceBytes);
  }
}

}  // namespace fuseserve::ops::product
