// The persistent split GEMM for Hopper, and its launch. A block has two warpgroups that multiply,
// one that writes finished tiles meanwhile, and one of loaders.

#include <cudaTypedefs.h>
#include <cutlass/arch/reg_reconfig.h>

#include <cute/arch/cluster_sm90.hpp>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "ops/product/gemm.h"
#include "ops/product/wgmma_loop.cuh"

namespace fuseserve::ops::product {
namespace {

constexpr int kThreads = kMathThreads + 2 * kGroupThreads;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kFirstLoader = kMathWarps + kWriterWarps;
constexpr int kMathRegisters = 208;
constexpr int kWriterRegisters = 72;
constexpr int kLoaderRegisters = 24;

// Hides where the address came from, or the compiler would ask for it again beside the products.
__device__ __forceinline__ Shared& InRegister(Shared& shared) {
  return *static_cast<Shared*>(
      __cvta_shared_to_generic(Uniform(cute::cast_smem_ptr_to_uint(&shared))));
}

__device__ __forceinline__ void SyncMathWarps() {
  asm volatile("bar.sync 3, %0;" ::"n"(kMathThreads) : "memory");
}

__device__ __forceinline__ void SyncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// For a block that has nothing to tell the others, which saves waiting for its stores.
__device__ __forceinline__ void MeetCluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// The math warps write a block's last tile themselves, having nothing else to do.
__device__ __forceinline__ bool GoesToWriters(const GemmPlan& plan, int index) {
  return index + plan.blocks < plan.Items();
}

// The block's tiles, as the math warps meet them. The tensor cores wait for whatever comes between
// two tiles, so this neither divides nor reads shared memory there.
class MathTiles {
 public:
  // The reduction puts a value that all lanes have in a uniform register.
  __device__ MathTiles(const GemmPlan& plan, const StagedTile& staged, Shared& shared)
      : plan_(plan),
        staged_(staged),
        shared_(shared),
        last_blocks_(__reduce_max_sync(kAllLanes, shared.last_item.end - shared.last_item.begin)) {}

  __device__ bool IsLast() const { return !GoesToWriters(plan_, index_); }
  __device__ int Blocks() const { return IsLast() ? last_blocks_ : plan_.k_blocks; }

  template <int kCount>
  __device__ void Stage(const Floats<kCount>& sums, const RowScales& scales, Corner corner) {
    if (plan_.Items() > plan_.blocks) {
      shared_.written.wait(parity_);
    } else {
      SyncMathWarps();  // Both warpgroups have left the rings.
    }
    staged_.Fill(sums, scales, corner, plan_.a_is_weight);
    if (IsLast()) return;
    shared_.staged.arrive();
    index_ += plan_.blocks;
    parity_ ^= 1;
  }

 private:
  const GemmPlan& plan_;
  const StagedTile& staged_;
  Shared& shared_;
  const int last_blocks_;
  int index_ = blockIdx.x;
  uint32_t parity_ = 1;
};

__device__ __forceinline__ void RunMath(const SplitGemm& gemm, const ArenaLayout& layout,
                                        Shared& shared, int warp) {
  const StagedTile tile = layout.Staged(shared);
  Multiplier multiplier(shared, layout, warp / kGroupWarps);
  MathTiles tiles(gemm.plan, tile, shared);
  AwaitPreviousKernel();
  if (gemm.plan.tile_b == 128) {
    multiplier.Multiply<128>(tiles);
  } else if (gemm.plan.tile_b == 96) {
    multiplier.Multiply<96>(tiles);
  } else if (gemm.plan.tile_b == 64) {
    multiplier.Multiply<64>(tiles);
  } else if (gemm.plan.tile_b == 32) {
    multiplier.Multiply<32>(tiles);
  } else {
    multiplier.Multiply<16>(tiles);
  }
  multiplier.Finish();

  WorkItem item = shared.last_item;
  item.parts = Uniform(item.parts);
  WriteTile<true>(gemm, item, tile, Uniform(item.part) * kMathWarps + warp, item.parts * kMathWarps,
                  [&] { item.parts > 1 ? SyncCluster() : SyncMathWarps(); });
  // A block's shared memory must outlive the others' reads.
  if (item.parts > 1) MeetCluster();
}

// Brings the scales and bias of a tile's features near, so that the math warps need not wait.
__device__ __forceinline__ void PrefetchFeatures(const SplitGemm& gemm, const WorkItem& item) {
  const GemmPlan& plan = gemm.plan;
  const auto prefetch = [](const void* address) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
  };
  const int place = threadIdx.x % kGroupThreads;
  const int b_row = item.b_tile * plan.tile_b + place;
  const int feature = plan.a_is_weight ? item.a_tile * kTileA + place : b_row;
  if (b_row < gemm.b.padded_rows) prefetch(gemm.b.SplitRows() + b_row);
  const float* const bias = gemm.epilogue.bias;
  if (bias != nullptr && feature < gemm.shape.features) prefetch(bias + feature);
}

__device__ __forceinline__ void RunWriters(const SplitGemm& gemm, const ArenaLayout& layout,
                                           Shared& shared) {
  const GemmPlan& plan = gemm.plan;
  uint32_t parity = 0;
#pragma unroll 1
  for (int index = blockIdx.x; GoesToWriters(plan, index); index += plan.blocks, parity ^= 1) {
    const WorkItem item = plan.Item(index);
    WriteTile<false>(gemm, item, layout.Staged(shared), Uniform(Warp() % kWriterWarps),
                     kWriterWarps, [&] { shared.staged.wait(parity); });
    shared.written.arrive();
  }
  PrefetchFeatures(gemm, shared.last_item);
}

__device__ __forceinline__ void InitBarriers(const MapsOfA& a_maps, Shared& shared, int loader) {
  if (loader < kMathGroups) {
    cute::prefetch_tma_descriptor(&a_maps.whole);
    shared.a_rings[loader].Init(kMathWarps / kMathGroups);
  } else if (loader == kMathGroups) {
    shared.b_ring.Init(kMathWarps);
  } else {
    shared.staged.init(kMathThreads);
    shared.written.init(kWriterWarps * kWarpSize);
  }
  cutlass::arch::fence_barrier_init();
}

__device__ __forceinline__ void RunLoader(const SplitGemm& gemm, const ArenaLayout& layout,
                                          const MapsOfA& a_maps, Shared& shared) {
  const int role = Warp() % 4;
  if (role < kMathGroups) {
    LoadA(gemm, layout, a_maps, shared, role);
  } else if (role == kMathGroups) {
    LoadB(gemm, layout, shared);
  } else {
    PrefetchUpcoming(gemm.upcoming);
  }
}

// Every thread of a block that shares a tile passes the cluster's two barriers.
__device__ __forceinline__ void FollowCluster(const GemmPlan& plan) {
  __syncwarp();
  if (blockIdx.x >= plan.shared_tiles * plan.parts) return;
  MeetCluster();
  MeetCluster();
}

#endif

__global__ void __launch_bounds__(kThreads, 1)
    WgmmaGemm(const __grid_constant__ MapsOfA a_maps, const __grid_constant__ SplitGemm gemm,
              const __grid_constant__ ArenaLayout layout) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(alignof(Shared)) char memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  AdmitNextKernel();
  const int warp = Uniform(Warp());
  if (warp >= kFirstLoader) {
    if (cute::elect_one_sync()) InitBarriers(a_maps, shared, warp - kFirstLoader);
    // Each loader fills the ring that it made, and so need not wait for the others.
    __syncwarp();
    asm volatile("bar.arrive 0, %0;" ::"n"(kThreads) : "memory");
  } else {
    if (threadIdx.x == kMathThreads) {
      const GemmPlan& plan = gemm.plan;
      const int others = (plan.Items() - 1 - static_cast<int>(blockIdx.x)) / plan.blocks;
      shared.last_item = plan.Item(blockIdx.x + others * plan.blocks);
    }
    __syncwarp();
    asm volatile("bar.sync 0, %0;" ::"n"(kThreads) : "memory");
  }

  const int group = warp / kGroupWarps;
  if (group < kMathGroups) {
    cutlass::arch::warpgroup_reg_alloc<kMathRegisters>();
    RunMath(gemm, layout, InRegister(shared), warp);
  } else if (group == kMathGroups) {
    cutlass::arch::warpgroup_reg_dealloc<kWriterRegisters>();
    AwaitPreviousKernel();
    RunWriters(gemm, layout, InRegister(shared));
    FollowCluster(gemm.plan);
  } else {
    cutlass::arch::warpgroup_reg_dealloc<kLoaderRegisters>();
    if (cute::elect_one_sync()) RunLoader(gemm, layout, a_maps, shared);
    FollowCluster(gemm.plan);
  }
#else
  __trap();
#endif
}

// Looked up at run time, so that the library also loads on machines with no driver.
PFN_cuTensorMapEncodeTiled_v12000 FindEncoder() {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

cudaError_t DescribeA(const SplitGemm& gemm, cuuint32_t box_rows, CUtensorMap& map) {
  static const auto encode = FindEncoder();
  if (encode == nullptr) return cudaErrorNotSupported;
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(gemm.shape.k),
                              static_cast<cuuint64_t>(gemm.RowsOfA())};
  const cuuint64_t row_bytes = gemm.A().stride * sizeof(float);
  const cuuint32_t box[] = {kBoxColumns, box_rows};
  const cuuint32_t element_strides[] = {1, 1};
  const CUresult result = encode(
      &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, const_cast<float*>(gemm.A().data), sizes,
      &row_bytes, box, element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// This also gives the thread a context, which the driver's own functions need.
cudaError_t AllowSharedMemory() {
  return cudaFuncSetAttribute(WgmmaGemm, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              sizeof(Shared));
}

void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string("fuseserve: cannot query the GPU's clusters: ") +
                           cudaGetErrorString(error));
}

ClusterCapacity QueryCapacity() {
  Check(AllowSharedMemory());
  ClusterCapacity capacity{0, CurrentGpu().sm_count};
  for (unsigned size = 2; size <= kMaxParts; ++size) {
    cudaLaunchAttribute cluster{};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {size, 1, 1};
    cudaLaunchConfig_t config{};
    config.gridDim = size;
    config.blockDim = kThreads;
    config.dynamicSmemBytes = sizeof(Shared);
    config.attrs = &cluster;
    config.numAttrs = 1;
    Check(cudaOccupancyMaxActiveClusters(&capacity[size], WgmmaGemm, &config));
  }
  return capacity;
}

}  // namespace

cudaError_t LaunchWgmmaGemm(const SplitGemm& gemm, cudaStream_t stream) {
  if (const cudaError_t error = AllowSharedMemory()) return error;
  MapsOfA a_maps;
  const auto last_rows = RowsInBox(gemm, (gemm.RowsOfA() - 1) / kBoxRows * kBoxRows);
  if (const cudaError_t error = DescribeA(gemm, kBoxRows, a_maps.whole)) return error;
  if (const cudaError_t error = DescribeA(gemm, last_rows, a_maps.last)) return error;
  const LaunchShape shape{.blocks = gemm.plan.blocks,
                          .threads = kThreads,
                          .shared_bytes = sizeof(Shared),
                          .cluster = gemm.plan.parts,
                          .overlap = true};
  return Launch(WgmmaGemm, shape, stream, a_maps, gemm, ArenaLayout::For(gemm));
}

const ClusterCapacity& CurrentClusterCapacity() {
  static std::mutex mutex;
  static std::map<int, ClusterCapacity> of_device;
  int device = 0;
  Check(cudaGetDevice(&device));
  const std::scoped_lock lock(mutex);
  const auto found = of_device.find(device);
  if (found != of_device.end()) return found->second;
  return of_device.emplace(device, QueryCapacity()).first->second;
}

}  // namespace fuseserve::ops::product
