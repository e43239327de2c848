// From the sums of the skinny GEMM's warpgroups to the output. They travel through shared memory as
// the tensor cores laid them out, so that every access is a whole warp's run of bytes.

#pragma once

#include <cutlass/arch/barrier.h>

#include "ops/common/hopper.cuh"
#include "ops/common/math.cuh"
#include "ops/product/repair.cuh"
#include "ops/product/wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace fuseserve::ops::product {

using Barrier = cutlass::arch::ClusterTransactionBarrier;

// A fragment is a warp's sums for a group of features. A lane has two rows by two features of it.
// Fragment 4 j + w, of warp w and group j, is finished by block (4 j + w) % parts of the cluster.
inline constexpr int kFragmentBytes = kWarpSize * sizeof(float4);

__device__ __forceinline__ int RowInTile(int warp) { return warp * 16 + Lane() / 4 * 2; }

// A block's place in the GEMM, and its shared memory in the order that SkinnyPlan::SharedBytes
// counts it. A source is one warpgroup of the cluster.
struct SkinnyBlock {
  __device__ SkinnyBlock(const SplitGemm& gemm, const SkinnyPlan& plan, char* memory)
      : part(blockIdx.x & (plan.parts - 1)),
        shift(__ffs(plan.parts) - 1),
        first_row((blockIdx.x >> shift) % plan.row_tiles * kSkinnyRows),
        first_feature((blockIdx.x >> shift) / plan.row_tiles * plan.tile_b),
        begin(part * gemm.b.k_blocks >> shift),
        k_blocks(((part + 1) * gemm.b.k_blocks >> shift) - begin),
        sources(plan.parts * plan.groups),
        slots((plan.tile_b / 2 + plan.parts - 1) >> shift),
        stages(memory),
        sums(reinterpret_cast<float4*>(stages + plan.stages * plan.tile_b * kSplitRowBytes)),
        magnitudes(reinterpret_cast<float2*>(sums + sources * slots * kWarpSize)),
        received(reinterpret_cast<Barrier*>(magnitudes + sources * kSkinnyRows / 2)),
        loaded(received + 1) {}

  __device__ float4* Sums(int source, int slot) const {
    return sums + (source * slots + slot) * kWarpSize + Lane();
  }
  __device__ float2* Magnitudes(int source, int warp) const {
    return magnitudes + (source * kSkinnyRows + RowInTile(warp)) / 2;
  }

  int part;
  int shift;  // The logarithm of the number of parts.
  int first_row;
  int first_feature;
  int begin;
  int k_blocks;
  int sources;
  int slots;  // The most fragments that one block finishes.
  char* stages;
  float4* sums;        // [source][slot][lane].
  float2* magnitudes;  // [source][pair of rows].
  Barrier* received;   // Counts the bytes of those two, in a cluster.
  Barrier* loaded;     // kSkinnyBarriers of them.
};

// How many fragments this block finishes.
template <int kTileB>
__device__ __forceinline__ int OwnSlots(const SkinnyBlock& block) {
  return (kTileB / 2 - block.part + (1 << block.shift) - 1) >> block.shift;
}

// Hands each fragment to the block that finishes it.
template <int kCount>
__device__ __forceinline__ void Send(const SkinnyBlock& block, int source,
                                     const Floats<kCount>& total, const RowScales& scales) {
  const int warp = Warp() % kGroupWarps;
  const int parts = 1 << block.shift;
  const float2 magnitudes{scales.Magnitude(0), scales.Magnitude(1)};
  if (parts == 1) {
    if (Lane() % 4 == 0) *block.Magnitudes(source, warp) = magnitudes;
#pragma unroll
    for (int j = 0; j < kCount / 4; ++j) {
      *block.Sums(source, 4 * j + warp) = {total[4 * j], total[4 * j + 1], total[4 * j + 2],
                                           total[4 * j + 3]};
    }
    return;
  }
  __cluster_barrier_wait();  // Every block's barriers now exist.
#pragma unroll
  for (int j = 0; j < kCount / 4; ++j) {
    const int fragment = 4 * j + warp;
    SendToBlock(fragment & (parts - 1), block.Sums(source, fragment >> block.shift), block.received,
                {total[4 * j], total[4 * j + 1], total[4 * j + 2], total[4 * j + 3]});
  }
  // A warp's fragments go to at most two blocks.
  const int owner = (4 * (Lane() % 4) + warp) & (parts - 1);
  if (Lane() % 4 == 0 || 4 * (Lane() % 4) < parts) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2, %3}, [%1];" ::
            "r"(InBlock(block.Magnitudes(source, warp), owner)),
        "r"(InBlock(block.received, owner)), "f"(magnitudes.x), "f"(magnitudes.y)
        : "memory");
  }
}

// What Send brings this block from one source: its fragments, and the magnitudes of their warps.
template <int kTileB>
__device__ __forceinline__ int BytesFromSource(const SkinnyBlock& block) {
  const int warps = max(kGroupWarps >> block.shift, 1);
  return OwnSlots<kTileB>(block) * kFragmentBytes + warps * 16 * sizeof(float);
}

// Finishes kBatch of the block's fragments, kWarps slots apart. A pair is a lane's two features in
// one row.
template <int kWarps, int kBatch>
class FragmentWriter {
 public:
  // Starts the loads that need no sums, so make it before waiting for them.
  __device__ FragmentWriter(const SplitGemm& gemm, const SkinnyBlock& block, int first_slot,
                            int slots)
      : gemm_(gemm), block_(block), first_slot_(first_slot), slots_(slots) {
    const Epilogue& epilogue = gemm.epilogue;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int feature = Feature(i);
      const bool exists = Exists(2 * i);
      split_rows_[i] = {};
      if (exists) split_rows_[i] = *reinterpret_cast<const float4*>(gemm.b.SplitRows() + feature);
      bias_[i] = LoadPair(epilogue.bias, feature, exists);
#pragma unroll
      for (int pair = 2 * i; pair < 2 * i + 2; ++pair) {
        residual_[pair] = LoadPair(epilogue.residual, Offset(pair), Exists(pair));
      }
    }
  }

  __device__ void Write() const {
    Floats<4 * kBatch> y = Gather();
#pragma unroll
    for (int i = 0; i < 4 * kBatch; ++i) y[i] += i % 2 == 0 ? bias_[i / 4].x : bias_[i / 4].y;
    Activate(gemm_.epilogue.activation, y);
#pragma unroll
    for (int pair = 0; pair < 2 * kBatch; ++pair) {
      const float2 out{y[2 * pair] + residual_[pair].x, y[2 * pair + 1] + residual_[pair].y};
      if (Exists(pair)) *reinterpret_cast<float2*>(gemm_.epilogue.out + Offset(pair)) = out;
    }
  }

 private:
  // Adding -0 changes nothing, not even the sign of a zero.
  __device__ static float2 LoadPair(const float* array, int offset, bool wanted) {
    float2 pair{-0.0f, -0.0f};
    if (wanted && array != nullptr) pair = *reinterpret_cast<const float2*>(array + offset);
    return pair;
  }

  __device__ int Slot(int i) const { return first_slot_ + i * kWarps; }
  __device__ int Fragment(int i) const { return (Slot(i) << block_.shift) + block_.part; }
  __device__ int Feature(int i) const {
    return block_.first_feature + Fragment(i) / kGroupWarps * kGroupRows + RowOfB();
  }
  // kWarps is a multiple of 4, so all fragments of the batch have the same rows.
  __device__ int SourceWarp() const { return Fragment(0) % kGroupWarps; }
  __device__ int Row(int pair) const {
    return block_.first_row + RowInTile(SourceWarp()) + pair % 2;
  }
  __device__ int Features() const { return gemm_.shape.features; }
  __device__ int Offset(int pair) const { return Row(pair) * Features() + Feature(pair / 2); }
  __device__ bool Exists(int pair) const {
    return Slot(pair / 2) < slots_ && Row(pair) < static_cast<int>(gemm_.shape.rows) &&
           Feature(pair / 2) < Features();
  }

  // The products, unscaled and repaired. The sources are added in a fixed order, so that results
  // repeat bit for bit.
  __device__ Floats<4 * kBatch> Gather() const {
    constexpr int kGroups = kWarps / kGroupWarps;
    Floats<4 * kBatch> y{};
    float magnitudes[2] = {};
#pragma unroll 1
    for (int first = 0; first < block_.sources; first += kGroups) {
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const float2 of_rows = *block_.Magnitudes(first + group, SourceWarp());
        magnitudes[0] = fmaxf(magnitudes[0], of_rows.x);
        magnitudes[1] = fmaxf(magnitudes[1], of_rows.y);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const float4 sums = *block_.Sums(first + group, min(Slot(i), slots_ - 1));
          y[4 * i] += sums.x;
          y[4 * i + 1] += sums.y;
          y[4 * i + 2] += sums.z;
          y[4 * i + 3] += sums.w;
        }
      }
    }
    uint32_t doubtful = 0;
#pragma unroll
    for (int pair = 0; pair < 2 * kBatch; ++pair) {
      const auto [undo, trusted_from, next_undo, next_trusted_from] = split_rows_[pair / 2];
      const float least = magnitudes[pair % 2] * fmaxf(trusted_from, next_trusted_from);
      const bool is_trusted = IsTrusted(y[2 * pair] *= undo, y[2 * pair + 1] *= next_undo, least);
      if (Exists(pair) && !is_trusted) doubtful |= 1u << pair;
    }
    const auto place = [&](int pair) { return Place{Row(pair), Feature(pair / 2)}; };
    RepairPairs(gemm_, doubtful, place, y);
    return y;
  }

  const SplitGemm& gemm_;
  const SkinnyBlock& block_;
  int first_slot_;
  int slots_;
  float4 split_rows_[kBatch];
  float2 bias_[kBatch];
  float2 residual_[2 * kBatch];
};

}  // namespace fuseserve::ops::product

#endif
