// Few rows times a weight that was split at load, on Hopper. Such a product is all latency, so each
// block has one tile, and fetches its whole piece of the weight while the previous kernel still
// runs. Warpgroups, and the blocks of a cluster, share the tile's K blocks.

#include <cuda/ptx>
#include <cute/arch/cluster_sm90.hpp>

#include "ops/common/launch.cuh"
#include "ops/product/gemm.h"
#include "ops/product/skinny_epilogue.cuh"
#include "ops/product/wgmma.cuh"

namespace fuseserve::ops::product {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace ptx = cuda::ptx;

// The stages that the warpgroups take together share a barrier, and so do all the late ones.
template <int kGroups>
__device__ __forceinline__ int BarrierOf(int stage) {
  return min(stage / kGroups, kSkinnyBarriers - 1);
}

// By one thread. Nothing here depends on the previous kernel.
template <int kTileB, int kGroups>
__device__ __forceinline__ void FetchWeight(const SplitGemm& gemm, const SkinnyBlock& block) {
  const uint32_t bytes = gemm.b.TileBytes(block.first_feature, kTileB);
#pragma unroll
  for (int i = 0; i < kSkinnyBarriers; ++i) {
    const int left = max(block.k_blocks - i * kGroups, 0);
    block.loaded[i].arrive_and_expect_tx(bytes *
                                         (i + 1 < kSkinnyBarriers ? min(left, kGroups) : left));
  }
  const char* from = gemm.b.Hi(block.begin, block.first_feature);
#pragma unroll 1
  for (int stage = 0; stage < block.k_blocks; ++stage, from += gemm.b.BlockBytes()) {
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global,
                       block.stages + stage * kTileB * kSplitRowBytes, from, bytes,
                       reinterpret_cast<uint64_t*>(block.loaded + BarrierOf<kGroups>(stage)));
  }
}

template <int kTileB>
__device__ __forceinline__ void PrefetchFeatures(const SplitGemm& gemm, const SkinnyBlock& block) {
  const auto prefetch = [](const void* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
  };
  const int feature = block.first_feature + Lane() * 4;
  if (Lane() * 4 >= kTileB || feature >= gemm.shape.features) return;
  prefetch(gemm.b.SplitRows() + feature);
  if (gemm.epilogue.bias != nullptr) prefetch(gemm.epilogue.bias + feature);
}

// This block's share of it, as far as that is no burden.
__device__ __forceinline__ void PrefetchUpcoming(const Upcoming& upcoming) {
  constexpr uint32_t kMostBytes = 128 << 10;
  const uint32_t share = static_cast<uint32_t>(upcoming.bytes) / gridDim.x;
  const uint32_t bytes = min(share, kMostBytes) / kPackBytes * kPackBytes;
  if (bytes > 0) PrefetchToL2(upcoming.data + blockIdx.x * bytes, bytes);
}

// Each of the warpgroup's K blocks of x goes from global memory to registers.
template <int kTileB, int kGroups>
__device__ __forceinline__ Floats<kTileB / 2> Multiply(const SplitGemm& gemm,
                                                       const SkinnyBlock& block, int group,
                                                       RowScales& scales) {
  const int rows = gemm.shape.rows;
  const int row = block.first_row + RowInTile(Warp() % kGroupWarps);
  const int column = (block.begin + group) * kTileK + Lane() % 4 * 4;
  const float* from[2] = {gemm.x.data + row * gemm.x.stride + column,
                          gemm.x.data + min(row + 1, rows - 1) * gemm.x.stride + column};
  const int end = min(static_cast<int>(gemm.shape.k), (block.begin + block.k_blocks) * kTileK);
  int left = row < rows ? end - column : 0;
  RowsOfA x;
  const auto load = [&] {
    x.Load(from, left);
    from[0] += kGroups * kTileK;
    from[1] += kGroups * kTileK;
    left -= kGroups * kTileK;
  };

  AwaitPreviousKernel();
  load();
  if (threadIdx.x == 0) PrefetchUpcoming(gemm.upcoming);
  Floats<kTileB / 2> total{};
#pragma unroll 1
  for (int stage = group; stage < block.k_blocks; stage += kGroups) {
    x.Rescale(x.Measure());
    SplitBlock halves = x.Split();
    Pin(halves);
    load();
    block.loaded[BarrierOf<kGroups>(stage)].wait(0);
    Floats<kTileB / 2> sums{};
    StartProducts(halves, block.stages, stage * kTileB * kSplitRowBytes, sums, [](int) {});
    AddProducts(sums, x.scales, total);
  }
  scales = x.scales;
  return total;
}

#endif

template <int kTileB, int kGroups>
__global__ void __launch_bounds__(kGroups* kGroupThreads, 1)
    SkinnyGemm(const __grid_constant__ SplitGemm gemm, const __grid_constant__ SkinnyPlan plan) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char memory[];
  const SkinnyBlock block(gemm, plan, memory);
  AdmitNextKernel();
  const int warp = Uniform(Warp());
  if (warp == 0 && cute::elect_one_sync()) {
    block.received->init(1);
#pragma unroll
    for (int i = 0; i < kSkinnyBarriers; ++i) block.loaded[i].init(1);
    cutlass::arch::fence_barrier_init();
    cutlass::arch::fence_view_async_shared();
    if (plan.parts > 1) {
      block.received->arrive_and_expect_tx(block.sources * BytesFromSource<kTileB>(block));
    }
  }
  if (warp == 1) PrefetchFeatures<kTileB>(gemm, block);
  __syncthreads();
  if (plan.parts > 1) __cluster_barrier_arrive_relaxed();
  if (warp == 0 && cute::elect_one_sync()) FetchWeight<kTileB, kGroups>(gemm, block);
  __syncwarp();

  const int group = warp / kGroupWarps;
  RowScales scales;
  const auto total = Multiply<kTileB, kGroups>(gemm, block, group, scales);
  Send(block, block.part * kGroups + group, total, scales);

  constexpr int kWarps = kGroups * kGroupWarps;
  constexpr int kBatch = std::min<int>(CeilDiv(kTileB / 2, kWarps), kGroups == 2 ? 3 : 2);
  const int slots = OwnSlots<kTileB>(block);
#pragma unroll 1
  for (int slot = warp; slot == warp || slot < slots; slot += kBatch * kWarps) {
    const FragmentWriter<kWarps, kBatch> writer(gemm, block, slot, slots);
    if (slot == warp && plan.parts == 1) __syncthreads();
    if (plan.parts > 1) AwaitSent(block.received);
    if (slot < slots) writer.Write();
  }
#else
  __trap();
#endif
}

template <size_t kChoice = 0>
auto KernelFor(const SkinnyPlan& plan) {
  constexpr SkinnyKernel kKernel = kSkinnyKernels[kChoice];
  if constexpr (kChoice + 1 < kSkinnyKernels.size()) {
    if (plan.tile_b != kKernel.tile_b || plan.groups != kKernel.groups) {
      return KernelFor<kChoice + 1>(plan);
    }
  }
  return &SkinnyGemm<kKernel.tile_b, kKernel.groups>;
}

}  // namespace

cudaError_t LaunchSkinnyGemm(const SplitGemm& gemm, const SkinnyPlan& plan, cudaStream_t stream) {
  const LaunchShape shape{.blocks = plan.blocks,
                          .threads = static_cast<unsigned>(plan.groups * kGroupThreads),
                          .shared_bytes = plan.SharedBytes(),
                          .cluster = plan.parts,
                          .overlap = true};
  return Launch(KernelFor(plan), shape, stream, gemm, plan);
}

}  // namespace fuseserve::ops::product
