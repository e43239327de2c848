// Kernels on dense [batch, height, width, channels] arrays of fewer than 2^31 elements. Every
// pointer is aligned to kPackBytes.

#pragma once

#include <cuda_runtime_api.h>

#include "ops/common/gpu.h"
#include "ops/convolution/epilogue.h"
#include "ops/convolution/plan.h"

namespace fuseserve::ops::convolution {

// A thread of the window kernels takes this many channels, which must divide their number.
inline constexpr int kChannelGroup = 4;

// The result, and what is done to it last.
struct Output {
  DType type;
  void* y;
  const void* bias;      // [channels], or null.
  const void* residual;  // Like y, or null.
  Epilogue epilogue;
  int channels;
};

// How a window slides along one dimension.
struct Slide {
  int in;
  int out;
  int window;
  int stride;
  int padding;
  int dilation;
};

struct Windows {
  const void* x;
  int batch;
  Slide rows;
  Slide columns;
};

// Applies the bias and the epilogue in place, to `count` > 0 elements.
cudaError_t LaunchEpilogue(const Output& output, int64_t count, cudaStream_t stream);

// `weight` is [window rows, window columns, channels].
cudaError_t LaunchDepthwise(const Windows& windows, const void* weight, const Output& output,
                            cudaStream_t stream);

// A convolution of one group. Float32 is multiplied in TF32.
struct ImplicitGemm {
  Windows windows;
  int in_channels;     // A whole number of packs.
  const void* weight;  // [channels, window rows, window columns, in_channels].
  Output output;       // Its channels are a multiple of kChannelGroup.
};

// For Hopper, with a plan from ImplicitPlans.
cudaError_t LaunchImplicitGemm(const ImplicitGemm& gemm, const ImplicitPlan& plan,
                               cudaStream_t stream);

// It takes no bias, no epilogue and no dilation.
cudaError_t LaunchMaxPool(const Windows& windows, const Output& output, cudaStream_t stream);

// One block walks all the pixels of a few channels, which is slow for a larger image.
inline constexpr int kMaxPooledPixels = 1024;

// The mean of each channel of each image.
struct GlobalPool {
  DType type;
  const void* x;
  void* y;  // [batch, channels].
  int batch;
  int pixels;
  int channels;  // A multiple of kChannelGroup.
};

cudaError_t LaunchGlobalPool(const GlobalPool& pool, cudaStream_t stream);

// Statistics are first taken over chunks of this many pixels.
inline constexpr int kChunkPixels = 64;

struct GroupNorm {
  DType type;
  const void* x;
  void* y;
  const float* weight;  // [channels], or null.
  const float* bias;    // Likewise.
  float* scratch;       // [batch, 1 + chunks, 2, channels].
  int batch;
  int pixels;
  int channels;  // A multiple of kChannelGroup.
  int groups;
  float eps;
  Epilogue epilogue;
};

cudaError_t LaunchGroupNorm(const GroupNorm& norm, cudaStream_t stream);

}  // namespace fuseserve::ops::convolution
