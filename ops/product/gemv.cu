// A few rows times a weight that was split at load. Reading the weight is all that takes time, so
// this does without the tensor cores, and their start-up.

#include "ops/common/launch.cuh"
#include "ops/common/math.cuh"
#include "ops/product/gemm.h"
#include "ops/product/repair.cuh"

namespace fuseserve::ops::product {
namespace {

constexpr int kWarps = 8;

// The weights of one step of a row, still scaled, in the order of their columns.
__device__ __forceinline__ Floats<16> LoadStep(const char* row, int feature, int step) {
  Floats<16> weights;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const char* const chunk = row + ((2 * step + i) ^ feature % kGroupRows) * kPackBytes;
    const auto load = [](const char* from) {
      return Pack<__half>::Load(reinterpret_cast<const __half*>(from)).Widen();
    };
    const Floats<8> hi = load(chunk);
    const Floats<8> lo = load(chunk + kHalfGroupBytes);
#pragma unroll
    for (int j = 0; j < 8; ++j) weights[j / 2 * 4 + 2 * i + j % 2] = hi[j] + lo[j];
  }
  return weights;
}

// A block has one group of features, and its warps share the K blocks. A quad has one feature.
template <int kRows>
__global__ void __launch_bounds__(kWarps* kWarpSize) Gemv(const __grid_constant__ SplitGemm gemm) {
  __shared__ float2 shares[kRows][kWarps][kGroupRows];  // A sum, and the largest input.
  const int feature = blockIdx.x * kGroupRows + Lane() / 4;
  const int step = Lane() % 4;
  const int k = gemm.shape.k;
  const int rows = gemm.shape.rows;
  AdmitNextKernel();
  // The weight does not depend on the previous kernel, so its first blocks can be on their way.
  constexpr int kEarlyBlocks = 6 * kWarps;
  for (int k_block = Warp(); k_block < min(gemm.b.k_blocks, kEarlyBlocks); k_block += kWarps) {
    const char* const group = gemm.b.Hi(k_block, blockIdx.x * kGroupRows);
    asm volatile(
        "prefetch.global.L2 [%0];" ::"l"(group + Lane() * 2 * kHalfGroupBytes / kWarpSize));
  }
  const SplitRow split_row = gemm.b.SplitRows()[feature];
  AwaitPreviousKernel();

  float sums[kRows] = {};
  float largest[kRows] = {};
#pragma unroll(kRows == 1 ? 4 : 2)
  for (int k_block = Warp(); k_block < gemm.b.k_blocks; k_block += kWarps) {
    const Floats<16> weights = LoadStep(gemm.b.Hi(k_block, feature), feature, step);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float* const x = gemm.x.data + min(row, rows - 1) * gemm.x.stride;
      float4 quads[4];
      float sum = 0.0f;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int column = k_block * kTileK + step * 16 + 4 * i;
        quads[i] = column < k ? *reinterpret_cast<const float4*>(x + column) : float4{};
        const float* const w = weights.values + 4 * i;
        sum += fmaf(quads[i].x, w[0],
                    fmaf(quads[i].y, w[1], fmaf(quads[i].z, w[2], quads[i].w * w[3])));
      }
      sums[row] += sum;
      largest[row] = fmaxf(largest[row], Largest(quads));
    }
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    for (int offset = 1; offset < 4; offset *= 2) {
      sums[row] += __shfl_xor_sync(kAllLanes, sums[row], offset);
      largest[row] = fmaxf(largest[row], __shfl_xor_sync(kAllLanes, largest[row], offset));
    }
    if (step == 0) shares[row][Warp()][Lane() / 4] = {sums[row], largest[row]};
  }
  __syncthreads();

  // From here a warp has one row.
  const int row = Uniform(Warp());
  if (row >= rows) return;
  Floats<1> y{};
  float magnitude = 0.0f;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const float2 share = shares[row][warp][Lane() / 4];
    y[0] += share.x;
    magnitude = fmaxf(magnitude, share.y);
  }
  y[0] *= split_row.undo_scale;

  // As in a GEMM's epilogue, two neighbouring features are trusted or repaired together.
  const bool trusted =
      IsTrusted(y[0], __shfl_xor_sync(kAllLanes, y[0], 4), magnitude * split_row.trusted_from);
  const bool writes = step == 0 && feature < gemm.shape.features;
  for (uint32_t doubtful = __ballot_sync(kAllLanes, writes && !trusted); doubtful != 0;) {
    const int pair = (__ffs(doubtful) - 1) / 8;
    const ExactPair exact = ExactPair::Of(gemm, row, blockIdx.x * kGroupRows + 2 * pair);
    const float value = feature % 2 == 0 ? exact.values[0] : exact.values[1];
    if (Lane() / 8 == pair) y[0] = exact.row_has_nan ? NAN : value;
    doubtful &= ~(0xffu << 8 * pair);
  }
  if (!writes) return;

  const Epilogue& epilogue = gemm.epilogue;
  const int64_t at = row * gemm.shape.features + feature;
  if (epilogue.bias != nullptr) y[0] += epilogue.bias[feature];
  Activate(epilogue.activation, y);
  epilogue.out[at] = epilogue.residual != nullptr ? y[0] + epilogue.residual[at] : y[0];
}

}  // namespace

cudaError_t LaunchGemv(const SplitGemm& gemm, cudaStream_t stream) {
  const LaunchShape shape{.blocks = gemm.b.padded_rows / kGroupRows,
                          .threads = kWarps * kWarpSize,
                          .overlap = CurrentGpu().has_wgmma};
  if (gemm.shape.rows == 1) return Launch(Gemv<1>, shape, stream, gemm);
  return Launch(Gemv<kMaxGemvRows>, shape, stream, gemm);
}

}  // namespace fuseserve::ops::product
