// Attention's products on Hopper, where a warpgroup multiplies straight from shared memory.

#include "ops/attention/flash.cuh"

namespace fuseserve::ops::attention {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A matrix in panels with the 64-byte swizzle. The same two strides serve Q and K, whose columns
// are summed over, and V, whose rows are.
__device__ __forceinline__ uint64_t Describe(const char* matrix) {
  constexpr uint64_t kSwizzle64 = 2;
  constexpr uint64_t kLayout =
      kSwizzle64 << 62 | uint64_t{8 * kPanelRowBytes / 16} << 32 | uint64_t{kPanelBytes / 16} << 16;
  return kLayout | SharedAddress(matrix) / 16;
}

// The address is in the low word, and never carries out of it.
__device__ __forceinline__ uint64_t Advance(uint64_t description, int bytes) {
  return description >> 32 << 32 | static_cast<uint32_t>(description) + bytes / 16;
}

// clang-format off
#define FUSESERVE_4(c, d, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3])
#define FUSESERVE_16(c, d, i) \
  FUSESERVE_4(c, d, i), FUSESERVE_4(c, d, i + 4), FUSESERVE_4(c, d, i + 8), FUSESERVE_4(c, d, i + 12)
#define FUSESERVE_FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FUSESERVE_FIRST_32 FUSESERVE_FIRST_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
// `c` is "+f" to add to d, and "=f" to overwrite it.
#define FUSESERVE_SCORE(type, c, add) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type \
               " {" FUSESERVE_FIRST_32 "}, %32, %33, " add ", 1, 1, 0, 0;" \
               : FUSESERVE_16(c, d, 0), FUSESERVE_16(c, d, 16) : "l"(a), "l"(b))
#define FUSESERVE_MIX_64(type, c, add) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type \
               " {" FUSESERVE_FIRST_32 "}, {%32, %33, %34, %35}, %36, " add ", 1, 1, 1;" \
               : FUSESERVE_16(c, d, 0), FUSESERVE_16(c, d, 16) : FUSESERVE_4("r", a, 0), "l"(b))
#define FUSESERVE_MIX_32(type, c, add) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32." type "." type \
               " {" FUSESERVE_FIRST_16 "}, {%16, %17, %18, %19}, %20, " add ", 1, 1, 1;" \
               : FUSESERVE_16(c, d, 0) : FUSESERVE_4("r", a, 0), "l"(b))
#define FUSESERVE_WGMMA(form) \
  if (F::kBFloat16 && add) form("bf16", "+f", "1"); \
  else if (F::kBFloat16) form("bf16", "=f", "0"); \
  else if (add) form("f16", "+f", "1"); \
  else form("f16", "=f", "0")
// clang-format on

template <typename F>
struct WgmmaCores {
  __device__ static void Publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  __device__ static void Score(const char* q_tile, const char* k_tile, float (&scores)[kScores]) {
    const uint64_t q = Describe(q_tile);
    const uint64_t k = Describe(k_tile);
    Begin();
#pragma unroll
    for (int term = kFirstTerm; term < kTerms; ++term) {
#pragma unroll
      for (int step = 0; step < F::kColumns / 16; ++step) {
        const int offset = step / 2 * kPanelBytes + step % 2 * 32;
        ScoreStep(Advance(q, offset + (term == kLoHi ? F::kLoOffset : 0)),
                  Advance(k, offset + (term == kHiLo ? F::kLoOffset : 0)),
                  term > kFirstTerm || step > 0, scores);
      }
    }
    End(scores);
  }

  template <int kPanels>
  __device__ static void Mix(Weights& weights, const char* v_tile, bool add,
                             float (&sums)[kPanels * kPanel / 2]) {
    constexpr int kAtOnce = kPanels % 2 == 0 ? 2 : 1;
    const uint64_t v = Describe(v_tile);
    if (add) Pin(sums);
    Pin(weights.hi);
    if (F::kSplit) Pin(weights.lo);
    Begin();
#pragma unroll
    for (int term = kFirstTerm; term < kTerms; ++term) {
#pragma unroll
      for (int step = 0; step < kTile / 16; ++step) {
#pragma unroll
        for (int panel = 0; panel < kPanels; panel += kAtOnce) {
          const int offset = panel * kPanelBytes + step * 16 * kPanelRowBytes;
          MixStep<kAtOnce>((term == kLoHi ? weights.lo : weights.hi) + 4 * step,
                           Advance(v, offset + (term == kHiLo ? F::kLoOffset : 0)),
                           add || term > kFirstTerm || step > 0, sums + panel * kPanel / 2);
        }
      }
    }
    End(sums);
  }

 private:
  // The small terms go first, so that fewer sums are rounded at full size.
  enum Term { kLoHi, kHiLo, kHiHi, kTerms };
  static constexpr int kFirstTerm = F::kSplit ? kLoHi : kHiHi;

  __device__ static void ScoreStep(uint64_t a, uint64_t b, bool add, float* d) {
    FUSESERVE_WGMMA(FUSESERVE_SCORE);
  }

  template <int kPanels>
  __device__ static void MixStep(const uint32_t* a, uint64_t b, bool add, float* d) {
    if constexpr (kPanels == 2) {
      FUSESERVE_WGMMA(FUSESERVE_MIX_64);
    } else {
      FUSESERVE_WGMMA(FUSESERVE_MIX_32);
    }
  }

  // Keeps the compiler from moving work on these registers across this point.
  template <typename Word, int kCount>
  __device__ static void Pin(Word (&words)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kIsFloat<Word>) {
        asm volatile("" : "+f"(words[i])::"memory");
      } else {
        asm volatile("" : "+r"(words[i])::"memory");
      }
    }
  }

  __device__ static void Begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

  template <int kCount>
  __device__ static void End(float (&results)[kCount]) {
    asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
    Pin(results);
  }
};

#endif

template <typename F>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm<F>)
    WgmmaAttention(const __grid_constant__ Args args, const int block_queries) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  Attend<F, WgmmaCores<F>>(args, block_queries);
#endif
}

}  // namespace

cudaError_t LaunchWgmmaAttention(const Args& args, const Plan& plan, cudaStream_t stream) {
  const auto launch = [&]<typename F>(F) {
    return LaunchAttention<F>(WgmmaAttention<F>, args, plan, stream);
  };
  const int head_size = args.shape.head_size;
  if (args.shape.type == DType::kFloat32 && !args.tf32) {
    return WithFormat<float, true>(head_size, launch);
  }
  return WithElementType(args.shape.type,
                         [&]<typename T>(T) { return WithFormat<T, false>(head_size, launch); });
}

}  // namespace fuseserve::ops::attention
