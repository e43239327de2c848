// The mean over the pixels of a small channels-last image.

#include "ops/common/launch.cuh"
#include "ops/convolution/kernel.h"
#include "ops/convolution/runs.cuh"

namespace fuseserve::ops::convolution {
namespace {

// A block is this many groups of channels wide, and this many pixels high.
constexpr int kGroups = 8;
constexpr int kPixels = 32;
constexpr int kChannels = kGroups * kChannelGroup;

template <typename T>
__global__ void __launch_bounds__(kGroups* kPixels) GlobalPoolKernel(const GlobalPool pool) {
  __shared__ Floats<kChannelGroup> shares[kPixels][kGroups];
  const unsigned tiles = (pool.channels + kChannels - 1) / kChannels;
  const int image = blockIdx.x / tiles;
  const int first = blockIdx.x % tiles * kChannels;
  const int channel = first + threadIdx.x * kChannelGroup;
  AdmitNextKernel();
  AwaitPreviousKernel();

  Floats<kChannelGroup> sums{};
  const T* const x = static_cast<const T*>(pool.x) + image * pool.pixels * pool.channels + channel;
  const int pixels = channel < pool.channels ? pool.pixels : 0;
#pragma unroll 4
  for (int pixel = threadIdx.y; pixel < pixels; pixel += kPixels) {
    AddRun(x + pixel * pool.channels, sums);
  }
  shares[threadIdx.y][threadIdx.x] = sums;
  __syncthreads();

  const int own = threadIdx.y * kGroups + threadIdx.x;
  if (own >= kChannels || first + own >= pool.channels) return;
  float totals[4] = {};
#pragma unroll
  for (int i = 0; i < kPixels; ++i) {
    totals[i % 4] += shares[i][own / kChannelGroup][own % kChannelGroup];
  }
  static_cast<T*>(pool.y)[image * pool.channels + first + own] =
      ((totals[0] + totals[1]) + (totals[2] + totals[3])) / pool.pixels;
}

}  // namespace

cudaError_t LaunchGlobalPool(const GlobalPool& pool, cudaStream_t stream) {
  return WithElementType(pool.type, [&]<typename T>(T) {
    return Launch(GlobalPoolKernel<T>,
                  {.blocks = pool.batch * CeilDiv(pool.channels, kChannels),
                   .threads = dim3(kGroups, kPixels),
                   .overlap = CurrentGpu().has_wgmma},
                  stream, pool);
  });
}

}  // namespace fuseserve::ops::convolution
