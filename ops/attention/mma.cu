// Attention's products by mma.sync, for sm_80 and later.

#include "ops/attention/flash.cuh"

namespace fuseserve::ops::attention {
namespace {

// A 16 x 16 piece of a split tile, as four 8 x 8 matrices of each half.
struct Fragment {
  uint32_t hi[4];
  uint32_t lo[4];
};

#if __CUDA_ARCH__ >= 800

// A thread's share of a 16 x 16 result. The small terms are summed apart, so that fewer sums are
// rounded at full size.
struct Sums {
  float large[8];
  float small[8];

  __device__ void Add(const uint32_t* a_hi, const uint32_t* a_lo, const Fragment& b) {
    Multiply(a_lo, b.hi, small);
    Multiply(a_hi, b.hi, large);
    Multiply(a_hi, b.lo, small);
  }

  __device__ float Total(int i) const { return large[i] + small[i]; }

  __device__ static void Multiply(const uint32_t* a, const uint32_t* b, float* sums) {
    Mma<__half>(a, b, sums);
    Mma<__half>(a, b + 2, sums + 4);
  }
};

template <typename F>
struct MmaCores {
  __device__ static void Publish() {}

  __device__ static void Score(const char* q_tile, const char* k_tile, float (&scores)[kScores]) {
    const int q_row = threadIdx.x / kWarpSize % kWarpsPerTile * 16 + Lane() % 16;
    const int k_row = Lane() / 16 * 8 + Lane() % 8;
    // Half of the keys at a time, which leaves registers for their small terms.
#pragma unroll
    for (int first = 0; first < kTile / 16; first += 2) {
      Sums sums[2] = {};
#pragma unroll
      for (int step = 0; step < F::kColumns / 16; ++step) {
        const Fragment q = Load<false>(q_tile + ChunkOffset(q_row, 2 * step + Lane() / 16));
        const char* const k = k_tile + ChunkOffset(k_row, 2 * step + Lane() / 8 % 2);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          sums[i].Add(q.hi, q.lo, Load<false>(k + (first + i) * 16 * kPanelRowBytes));
        }
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) scores[8 * first + i] = sums[i / 8].Total(i % 8);
    }
  }

  template <int kPanels>
  __device__ static void Mix(const Weights& weights, const char* v_tile, bool add,
                             float (&results)[kPanels * kPanel / 2]) {
#pragma unroll
    for (int part = 0; part < kPanels * kPanel / 16; ++part) {
      const char* const v = v_tile + ChunkOffset(Lane() % 16, 2 * part + Lane() / 16);
      Sums sums = {};
#pragma unroll
      for (int step = 0; step < kTile / 16; ++step) {
        sums.Add(weights.hi + 4 * step, weights.lo + 4 * step,
                 Load<true>(v + step * 16 * kPanelRowBytes));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        results[8 * part + i] = add ? results[8 * part + i] + sums.Total(i) : sums.Total(i);
      }
    }
  }

 private:
  template <bool kTransposed>
  __device__ static Fragment Load(const char* row) {
    Fragment fragment;
    LoadMatrices<kTransposed>(SharedAddress(row), fragment.hi);
    LoadMatrices<kTransposed>(SharedAddress(row + F::kLoOffset), fragment.lo);
    return fragment;
  }
};

#endif

template <typename F>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm<F>)
    MmaAttention(const __grid_constant__ Args args, const int block_queries) {
#if __CUDA_ARCH__ >= 800
  Attend<F, MmaCores<F>>(args, block_queries);
#endif
}

}  // namespace

cudaError_t LaunchMmaAttention(const Args& args, const Plan& plan, cudaStream_t stream) {
  return WithFormat<float, true>(args.shape.head_size, [&]<typename F>(F) {
    return LaunchAttention<F>(MmaAttention<F>, args, plan, stream);
  });
}

int MmaAttentionSharedBytes(int head_size) {
  return WithFormat<float, true>(head_size, []<typename F>(F) { return sizeof(SharedTiles<F>); });
}

}  // namespace fuseserve::ops::attention
