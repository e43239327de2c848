// Tiles of Q, K and V on their way from global to shared memory.
//
// In shared memory a tile is 16-bit numbers, in panels of kTile rows by kPanel columns with the
// 64-byte swizzle, which both wgmma and ldmatrix read with no bank conflict. Float32 is scaled by a
// power of two for every eight rows and rounded to float16. If it is split, a second tile follows
// with what the rounding lost.

#pragma once

#include "ops/attention/kernel.h"
#include "ops/common/mma.cuh"
#include "ops/common/reduce.cuh"
#include "ops/product/halves.cuh"

namespace fuseserve::ops::attention {

inline constexpr int kWarps = 8;
inline constexpr int kWarpsPerTile = 4;
inline constexpr int kThreads = kWarps * kWarpSize;
inline constexpr int kStripRows = kTile / kWarps;
inline constexpr int kPanelRowBytes = kPanel * 2;
inline constexpr int kPanelBytes = kTile * kPanelRowBytes;
// Scaled values stay below this.
inline constexpr float kScaledLimit = 0x1p15f;

template <typename Element, bool kIsSplit, int kPanelCount>
struct Format {
  using T = Element;
  static constexpr bool kScaled = kIsFloat<T>;
  static constexpr bool kSplit = kIsSplit;
  static constexpr bool kBFloat16 = std::is_same_v<T, __nv_bfloat16>;
  static constexpr int kPanels = kPanelCount;
  static constexpr int kColumns = kPanels * kPanel;
  static constexpr int kLoOffset = kPanels * kPanelBytes;
  static constexpr int kTileBytes = (kSplit ? 2 : 1) * kLoOffset;
};

// Where, in a tile, a row's `chunk`th eight columns are.
__device__ __forceinline__ int ChunkOffset(int row, int chunk) {
  return chunk / 4 * kPanelBytes + row * kPanelRowBytes + ((chunk % 4) ^ (row / 2 % 4)) * 16;
}

__device__ __forceinline__ int Lane() { return threadIdx.x % kWarpSize; }

__device__ __forceinline__ float MaxKeepingNan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// Eight rows of a tile, in one warp's registers.
template <typename F>
class Strip {
 public:
  using T = typename F::T;
  static constexpr int kLanesPerRow = kPanel / Pack<T>::kSize;
  static constexpr int kRowsPerPass = kWarpSize / kLanesPerRow;
  static constexpr int kPasses = kStripRows / kRowsPerPass;
  static constexpr int kPacks = kPasses * F::kPanels;

  // Shared memory in which a block's strips wait, as they were in global memory. Loads straight to
  // registers would take a dozen of those, and stall each instruction that shares their scoreboard.
  using Landing = uint4[kPacks][kThreads];

  // This lane's first element in the strip that starts at `first_row`.
  __device__ static const T* Start(const T* first_row, int64_t stride) {
    return first_row + Row() * stride + Column();
  }

  // Rows from `rows` on, and columns from `columns` on, are zeros.
  __device__ void Load(const T* start, int64_t stride, int rows, int columns) {
    ForEachPack(start, stride, rows, columns, [&](int pack, const T* from, bool inside) {
      packs_[pack] = {};
      if (inside) packs_[pack] = Pack<T>::Load(from);
    });
  }

  // Starts to copy what Load would give into this thread's places in `landing`.
  __device__ static void Fetch(const T* start, int64_t stride, int rows, int columns,
                               Landing& landing) {
    ForEachPack(start, stride, rows, columns, [&](int pack, const T* from, bool inside) {
      CopyPack(SharedAddress(&landing[pack][threadIdx.x]), from, inside);
    });
    CommitCopies();
  }

  // Waits for all fetches but the last kLater, and takes the one that went to `landing`.
  template <int kLater>
  __device__ void Take(const Landing& landing) {
    AwaitCopies<kLater>();
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      packs_[pack] = Pack<T>::Load(reinterpret_cast<const T*>(&landing[pack][threadIdx.x]));
    }
  }

  // Writes strip number `strip` of the tile. Returns its unit: the power of two that undoes the
  // scaling, and that times kScaledLimit bounds the values. It is infinite if one is not finite.
  __device__ float Store(char* tile, int strip) const {
    const float largest = Largest();
    const Scale scale = Scale::For(largest);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      char* const to = tile + strip * kStripRows * kPanelRowBytes +
                       ChunkOffset(Row() + pass * kRowsPerPass, Column() / 8) + Column() % 8 * 2;
#pragma unroll
      for (int panel = 0; panel < F::kPanels; ++panel) {
        if constexpr (F::kScaled) {
          const Floats<4> values = packs_[pass * F::kPanels + panel].Widen();
          uint2 hi;
          uint2 lo;
          SplitPair(values[0], values[1], scale.apply, hi.x, lo.x);
          SplitPair(values[2], values[3], scale.apply, hi.y, lo.y);
          *reinterpret_cast<uint2*>(to + panel * kPanelBytes) = hi;
          if (F::kSplit) *reinterpret_cast<uint2*>(to + panel * kPanelBytes + F::kLoOffset) = lo;
        } else {
          packs_[pass * F::kPanels + panel].Store(reinterpret_cast<T*>(to + panel * kPanelBytes));
        }
      }
    }
    return largest < INFINITY ? scale.undo : INFINITY;
  }

 private:
  __device__ static int Row() { return Lane() / kLanesPerRow; }
  __device__ static int Column() { return Lane() % kLanesPerRow * Pack<T>::kSize; }

  template <typename Visit>
  __device__ static void ForEachPack(const T* start, int64_t stride, int rows, int columns,
                                     Visit visit) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
      for (int panel = 0; panel < F::kPanels; ++panel) {
        visit(pass * F::kPanels + panel, start + pass * kRowsPerPass * stride + panel * kPanel,
              Row() + pass * kRowsPerPass < rows &&
                  (panel + 1 < F::kPanels || panel * kPanel + Column() < columns));
      }
    }
  }

  // The warp's largest magnitude, or NaN.
  __device__ float Largest() const {
    float largest = 0.0f;
    if constexpr (F::kScaled) {
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        const Floats<4> x = packs_[i].Widen();
        largest = MaxKeepingNan(largest, MaxKeepingNan(MaxKeepingNan(fabsf(x[0]), fabsf(x[1])),
                                                       MaxKeepingNan(fabsf(x[2]), fabsf(x[3]))));
      }
    } else {
      using Pair = std::conditional_t<F::kBFloat16, __nv_bfloat162, __half2>;
      Pair pair = BitCast<Pair>(0u);
#pragma unroll
      for (int i = 0; i < 4 * F::kPanels; ++i) {
        pair = __hmax2_nan(pair, __habs2(BitCast<Pair>(packs_[i / 4].words[i % 4])));
      }
      largest = MaxKeepingNan(pair.x, pair.y);
    }
    return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(largest)));
  }

  Pack<T> packs_[kPacks];
};

// The units of a tile's strips.
struct alignas(kPackBytes) Units {
  float of_strip[kWarps];

  __device__ float Largest() const {
    const auto pair = [&](int i) { return fmaxf(of_strip[i], of_strip[i + 1]); };
    return fmaxf(fmaxf(pair(0), pair(2)), fmaxf(pair(4), pair(6)));
  }
};

template <typename F>
struct SharedTiles {
  // K and V take turns at one landing where two would not fit an A100.
  static constexpr int kLandings = F::kSplit && F::kPanels == 4 ? 1 : 2;

  char q[kWarps / kWarpsPerTile][F::kTileBytes];
  char k[F::kTileBytes];
  char v[F::kTileBytes];
  typename Strip<F>::Landing landings[kLandings];
  Units k_units;
  Units v_units;
};

// A thread's share of 16 queries by kTile keys, in the layout of the tensor cores' accumulators:
// element i is in row Lane() / 4 + 8 * HalfOf(i), and in column Lane() % 4 * 2 + ColumnOf(i).
inline constexpr int kScores = kTile / 2;
__device__ constexpr int HalfOf(int i) { return i / 2 % 2; }
__device__ constexpr int ColumnOf(int i) { return i / 4 * 8 + i % 2; }

// The same share of the softmax's weights, as pairs of 16-bit numbers.
struct Weights {
  uint32_t hi[kScores / 2];
  uint32_t lo[kScores / 2];
};

}  // namespace fuseserve::ops::attention
