// Kernel launches, with the attributes that large shared memory and clusters need.

#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <climits>

#include "ops/common/gpu.h"

namespace fuseserve::ops {

struct LaunchShape {
  int64_t blocks;
  dim3 threads;
  int shared_bytes = 0;
  int cluster = 1;
  // Start while the stream's previous kernel still runs. The kernel must call AwaitPreviousKernel.
  bool overlap = false;
};

template <typename... Params, typename... Args>
cudaError_t Launch(void (*kernel)(Params...), const LaunchShape& shape, cudaStream_t stream,
                   const Args&... args) {
  constexpr int kDefaultSharedLimit = 40 * 1024;  // 48 KB, less room for static shared memory.
  constexpr int kPortableCluster = 8;
  if (shape.blocks > INT_MAX) return cudaErrorInvalidConfiguration;
  cudaError_t error = cudaSuccess;
  if (shape.shared_bytes > kDefaultSharedLimit) {
    error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 shape.shared_bytes);
  }
  if (error == cudaSuccess && shape.cluster > kPortableCluster) {
    error = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  }

  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{};
  config.gridDim = shape.blocks;
  config.blockDim = shape.threads;
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = stream;
  config.attrs = attributes;
  if (shape.cluster > 1) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  if (shape.overlap) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  return error != cudaSuccess ? error : cudaLaunchKernelEx(&config, kernel, args...);
}

// Returns once the stream's previous kernel has finished and its writes are visible.
__device__ __forceinline__ void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// Lets the stream's next kernel start, if it was launched with `overlap`.
__device__ __forceinline__ void AdmitNextKernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Calls launch(T{}) with the element type that `type` names.
template <typename Launcher>
cudaError_t WithElementType(DType type, Launcher launch) {
  if (type == DType::kFloat16) return launch(__half{});
  if (type == DType::kBFloat16) return launch(__nv_bfloat16{});
  return launch(float{});
}

}  // namespace fuseserve::ops
