// The split GEMM by mma.sync, for sm_80 and later. A goes from global memory straight to registers,
// so that B's ring fits the 99 KB of shared memory that the smallest of those cards give a block.

#include <cuda_pipeline.h>

#include "ops/common/launch.cuh"
#include "ops/common/mma.cuh"
#include "ops/product/epilogue.cuh"
#include "ops/product/gemm.h"

namespace fuseserve::ops::product {
namespace {

constexpr int kStages = 3;

// The staged tile takes the ring's place.
template <int kTileB>
union Shared {
  char stages[kStages][kTileB * kSplitRowBytes];
  struct {
    float sums[StagedTile::SumBytes(kTileB) / sizeof(float)];
    float magnitudes[kTileA];
  } staged;
};

#if __CUDA_ARCH__ >= 800

// Groups of B's rows whose products are in flight together.
constexpr int kGroupsAtOnce = 2;
constexpr int kGroupBytes = kGroupRows * kSplitRowBytes;

// A K block of some groups of B's rows: for each group and half, two words for each step.
struct GroupsOfB {
  uint32_t words[kGroupsAtOnce][2][2 * kSteps];

  // Where, in a group, the lane points ldmatrix for the first two steps.
  __device__ static uint32_t Place() {
    const int row = Lane() % kGroupRows;
    return row * kSwizzleBytes + (Lane() / kGroupRows ^ row) * 16;
  }

  // `place` is that of the stage's first group.
  __device__ void Read(uint32_t place, int first) {
#pragma unroll
    for (int i = 0; i < 4 * kGroupsAtOnce; ++i) {
      const int half = i % 2;
      const int group = i / 2 % kGroupsAtOnce;
      const int later = i / 2 / kGroupsAtOnce;
      LoadMatrices((place ^ later * 64) + (first + group) * kGroupBytes + half * kHalfGroupBytes,
                   words[group][half] + 4 * later);
    }
  }
};

// Tensor cores truncate as they accumulate. So each block starts from zero, and its small terms are
// summed apart.
struct Products {
  float large[kGroupsAtOnce][4] = {};
  float small[kGroupsAtOnce][4] = {};

  __device__ void Multiply(const SplitBlock& a, const GroupsOfB& b) {
#pragma unroll
    for (int i = 0; i < 3 * kSteps * kGroupsAtOnce; ++i) {
      const int group = i % kGroupsAtOnce;
      const int term = i / kGroupsAtOnce % 3;
      const int step = i / kGroupsAtOnce / 3;
      Mma<__half>(term == 0 ? a.lo[step] : a.hi[step], b.words[group][term == 2] + 2 * step,
                  term == 1 ? large[group] : small[group]);
    }
  }

  __device__ void AddTo(const RowScales& scales, float* total) const {
#pragma unroll
    for (int i = 0; i < 4 * kGroupsAtOnce; ++i) {
      const float sum = large[i / 4][i % 4] + small[i / 4][i % 4];
      total[i] = fmaf(sum, scales.Undo(i / 2 % 2), total[i]);
      asm volatile("" : "+f"(total[i]));
    }
  }
};

// Each round multiplies some groups, reads the next, and adds the last. The compiler cannot tell
// that `positive` is, so branches on it keep the rounds apart. Without them it would put off all
// the additions, and run out of registers.
template <int kCount>
__device__ __forceinline__ void MultiplyBlock(const SplitBlock& a, const RowScales& scales,
                                              uint32_t place, int positive, Floats<kCount>& total) {
  constexpr int kRounds = kCount / 4 / kGroupsAtOnce;
  GroupsOfB b[2];
  Products products[2];
  b[0].Read(place, 0);
#pragma unroll
  for (int round = 0; round <= kRounds; ++round) {
    if (round + 1 < kRounds) b[(round + 1) % 2].Read(place, (round + 1) * kGroupsAtOnce);
    if (round < kRounds) (products[round % 2] = {}).Multiply(a, b[round % 2]);
    if (round > 0) {
      products[(round - 1) % 2].AddTo(scales, total.values + (round - 1) * 4 * kGroupsAtOnce);
    }
    if (round + 1 < kRounds && positive == -round) __trap();
  }
}

#endif

template <int kTileB>
__global__ void __launch_bounds__(kMathThreads, 1) MmaGemm(const __grid_constant__ SplitGemm gemm) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ __align__(128) char memory[];
  auto& shared = *reinterpret_cast<Shared<kTileB>*>(memory);
  const WorkItem item = gemm.plan.Item(blockIdx.x);
  const int first_b = item.b_tile * kTileB;
  constexpr int kStageBytes = kTileB * kSplitRowBytes;
  const uint32_t stages = Uniform(SharedAddress(shared.stages));
  const int b_bytes = gemm.b.TileBytes(first_b, kTileB) - threadIdx.x * kPackBytes;
  const char* b_from = gemm.b.Hi(0, first_b) + threadIdx.x * kPackBytes;
  const auto load_b = [&](int k_block, int stage) {
    const int bytes = k_block < item.end ? b_bytes : 0;
    const uint32_t to = stages + stage * kStageBytes + threadIdx.x * kPackBytes;
#pragma unroll
    for (int at = 0; at < kStageBytes; at += kMathThreads * kPackBytes) {
      asm volatile(
          "{ .reg .pred p; setp.gt.s32 p, %2, %3; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::
              "r"(to + at),
          "l"(b_from + at), "r"(bytes), "r"(at)
          : "memory");
    }
    __pipeline_commit();
    b_from += gemm.b.BlockBytes();
  };

  // Rows past the last repeat it, and are never written out.
  const auto row_of_a = [&](int a) {
    const int64_t row =
        min(item.a_tile * kTileA + RowOfA() + a, static_cast<int>(gemm.RowsOfA()) - 1);
    return gemm.A().data + row * gemm.A().stride + Lane() % 4 * 4;
  };
  const float* a_from[2] = {row_of_a(0), row_of_a(1)};
  int a_left = static_cast<int>(gemm.shape.k) - Lane() % 4 * 4;
  RowsOfA rows;
  const auto load_a = [&] {
    rows.Load(a_from, a_left);
    a_from[0] += kTileK;
    a_from[1] += kTileK;
    a_left -= kTileK;
  };

  for (int k_block = 0; k_block < kStages - 1; ++k_block) load_b(k_block, k_block);
  load_a();
  // With few rows cuBLAS cuts K into parts, and rounds less. A narrow tile has the registers to
  // match that, by adding in runs.
  constexpr int kRun = kTileB == 32 ? 16 : INT_MAX;
  Floats<kTileB / 2> total{};
  int stage = 0;
#pragma unroll 1
  for (int k_block = 0; k_block < item.end;) {
    Floats<kTileB / 2> run{};
#pragma unroll 1
    for (int left = min(kRun, item.end - k_block); left > 0; --left, ++k_block) {
      SplitBlock a = rows.Split();
      if (Overflowed(a)) {
        rows.Rescale(rows.Measure());
        a = rows.Split();
      }
      load_a();
      __pipeline_wait_prior(kStages - 2);
      __syncthreads();
      load_b(k_block + kStages - 1, stage == 0 ? kStages - 1 : stage - 1);
      MultiplyBlock(a, rows.scales, stages + stage * kStageBytes + GroupsOfB::Place(),
                    gemm.plan.parts, kRun == INT_MAX ? total : run);
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
#pragma unroll
    for (int i = 0; i < kTileB / 2 && kRun != INT_MAX; ++i) total[i] += run[i];
  }

  const StagedTile tile{shared.staged.sums, shared.staged.magnitudes};
  WriteTile<false>(gemm, item, tile, Uniform(Warp()), kMathWarps, [&] {
    __syncthreads();
    tile.Fill(total, rows.scales, {}, gemm.plan.a_is_weight);
    __syncthreads();
  });
#else
  __trap();
#endif
}

template <int kTileB>
cudaError_t LaunchTiled(const SplitGemm& gemm, cudaStream_t stream) {
  const LaunchShape shape{
      .blocks = gemm.plan.blocks, .threads = kMathThreads, .shared_bytes = sizeof(Shared<kTileB>)};
  return Launch(MmaGemm<kTileB>, shape, stream, gemm);
}

}  // namespace

cudaError_t LaunchMmaGemm(const SplitGemm& gemm, cudaStream_t stream) {
  return gemm.plan.tile_b == 32 ? LaunchTiled<32>(gemm, stream) : LaunchTiled<128>(gemm, stream);
}

}  // namespace fuseserve::ops::product
