// One pass over dense arrays of equal length: out[i] = function(inputs[0][i], ...).

#pragma once

#include "ops/common/launch.cuh"
#include "ops/common/pack.cuh"

namespace fuseserve::ops {

template <typename T, int kInputs>
struct MapArrays {
  const T* inputs[kInputs];  // Any alignment. One may be `out` itself.
  T* out;                    // Aligned to kPackBytes.
  int64_t count;
};

inline constexpr int kMapThreads = 256;

// `function(values, index)` turns Floats<n> values[kInputs], the elements from `index` on, into
// values[0]. n is the pack size or 1.
template <typename T, int kInputs, int kPacks, typename Function>
__global__ void __launch_bounds__(kMapThreads)
    MapKernel(const MapArrays<T, kInputs> arrays, const bool aligned, const Function function) {
  constexpr int kSize = Pack<T>::kSize;
  constexpr int kStep = kMapThreads * kSize;
  const int64_t begin = static_cast<int64_t>(blockIdx.x) * (kPacks * kStep);

  if (begin + kPacks * kStep > arrays.count) {
#pragma unroll 1
    for (int64_t i = begin + threadIdx.x * kSize; i < arrays.count; i += kStep) {
      if (i + kSize > arrays.count) break;
      Floats<kSize> values[kInputs];
#pragma unroll
      for (int input = 0; input < kInputs; ++input) {
        values[input] = Pack<T>::LoadUnaligned(arrays.inputs[input] + i).Widen();
      }
      function(values, i);
      Pack<T>::Round(values[0]).Store(arrays.out + i);
    }
    const int64_t last = arrays.count / kSize * kSize + threadIdx.x;
    if (last >= arrays.count) return;
    Floats<1> values[kInputs];
#pragma unroll
    for (int input = 0; input < kInputs; ++input) values[input][0] = arrays.inputs[input][last];
    function(values, last);
    arrays.out[last] = values[0][0];
    return;
  }

  const int64_t first = begin + threadIdx.x * kSize;
  Pack<T> packs[kPacks][kInputs];
  const auto load_all = [&](bool from_aligned) {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
#pragma unroll
      for (int input = 0; input < kInputs; ++input) {
        packs[i][input] = Pack<T>::Load(arrays.inputs[input] + first + i * kStep, from_aligned);
      }
    }
  };
  aligned ? load_all(true) : load_all(false);
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    Floats<kSize> values[kInputs];
#pragma unroll
    for (int input = 0; input < kInputs; ++input) values[input] = packs[i][input].Widen();
    function(values, first + i * kStep);
    Pack<T>::Round(values[0]).Store(arrays.out + first + i * kStep);
  }
}

template <int kPacks, typename T, int kInputs, typename Function>
cudaError_t LaunchMapWith(const MapArrays<T, kInputs>& arrays, const Function& function,
                          cudaStream_t stream) {
  const bool aligned = std::all_of(arrays.inputs, arrays.inputs + kInputs,
                                   [](const T* input) { return IsAligned(input); });
  const int64_t blocks = CeilDiv(arrays.count, kMapThreads * kPacks * Pack<T>::kSize);
  return Launch(MapKernel<T, kInputs, kPacks, Function>, {.blocks = blocks, .threads = kMapThreads},
                stream, arrays, aligned, function);
}

template <typename T, int kInputs, typename Function>
cudaError_t LaunchMap(const MapArrays<T, kInputs>& arrays, const Function& function,
                      cudaStream_t stream) {
  // A small array wants many threads, a large one more bytes in flight for each.
  constexpr int64_t kSmall = 1 << 21;
  if (arrays.count <= kSmall) return LaunchMapWith<1>(arrays, function, stream);
  return LaunchMapWith<2>(arrays, function, stream);
}

}  // namespace fuseserve::ops
