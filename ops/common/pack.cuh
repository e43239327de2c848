// Sixteen bytes of elements: the unit in which kernels read and write memory.

#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "ops/common/gpu.h"

namespace fuseserve::ops {

template <typename T>
inline constexpr bool kIsFloat = std::is_same_v<T, float>;

// By value: memcpy straight from global memory would read it a byte at a time.
template <typename To, typename From>
__device__ __forceinline__ To BitCast(const From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

template <int kCount>
struct Floats {
  float values[kCount];
  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

// Held as words, so that 16-bit elements stay two to a register.
template <typename T>
struct alignas(kPackBytes) Pack {
  static constexpr int kSize = kPackBytes / sizeof(T);
  uint32_t words[4];

  __device__ static Pack Load(const T* from) {
    const uint4 loaded = *reinterpret_cast<const uint4*>(from);
    return {{loaded.x, loaded.y, loaded.z, loaded.w}};
  }

  __device__ static Pack LoadUnaligned(const T* from) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kIsFloat<T>) {
        pack.words[i] = __float_as_uint(from[i]);
      } else {
        pack.words[i] = BitCast<uint16_t>(from[2 * i]) |
                        static_cast<uint32_t>(BitCast<uint16_t>(from[2 * i + 1])) << 16;
      }
    }
    return pack;
  }

  __device__ static Pack Load(const T* from, bool aligned) {
    return aligned ? Load(from) : LoadUnaligned(from);
  }

  __device__ void Store(T* to) const { *reinterpret_cast<uint4*>(to) = BitCast<uint4>(*this); }

  __device__ static Pack Round(const Floats<kSize>& floats) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kIsFloat<T>) {
        pack.words[i] = __float_as_uint(floats[i]);
      } else if constexpr (std::is_same_v<T, __half>) {
        pack.words[i] = BitCast<uint32_t>(__floats2half2_rn(floats[2 * i], floats[2 * i + 1]));
      } else {
        pack.words[i] = BitCast<uint32_t>(__floats2bfloat162_rn(floats[2 * i], floats[2 * i + 1]));
      }
    }
    return pack;
  }

  __device__ static Pack Filled(float value) {
    Floats<kSize> floats;
#pragma unroll
    for (int i = 0; i < kSize; ++i) floats[i] = value;
    return Round(floats);
  }

  __device__ Floats<kSize> Widen() const {
    Floats<kSize> floats;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kIsFloat<T>) {
        floats[i] = __uint_as_float(words[i]);
      } else if constexpr (std::is_same_v<T, __half>) {
        const float2 pair = __half22float2(BitCast<__half2>(words[i]));
        floats[2 * i] = pair.x;
        floats[2 * i + 1] = pair.y;
      } else {
        floats[2 * i] = __uint_as_float(words[i] << 16);
        floats[2 * i + 1] = __uint_as_float(words[i] & 0xffff0000u);
      }
    }
    return floats;
  }

  // Ignores NaN.
  __device__ float Max() const {
    if constexpr (kIsFloat<T>) {
      const Floats<4> floats = Widen();
      return fmaxf(fmaxf(floats[0], floats[1]), fmaxf(floats[2], floats[3]));
    } else {
      using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
      const Pair pair = __hmax2(__hmax2(BitCast<Pair>(words[0]), BitCast<Pair>(words[1])),
                                __hmax2(BitCast<Pair>(words[2]), BitCast<Pair>(words[3])));
      return __hmax(pair.x, pair.y);
    }
  }
};

}  // namespace fuseserve::ops
