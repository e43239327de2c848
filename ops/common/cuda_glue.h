// What the CUDA backends share in going from tensors to the torch-free launchers.

#pragma once

#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <optional>

#include "ops/common/gpu.h"

namespace fuseserve::ops {

// Empty for a type that our kernels do not take.
inline std::optional<DType> KernelType(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return DType::kFloat32;
    case at::kHalf:
      return DType::kFloat16;
    case at::kBFloat16:
      return DType::kBFloat16;
    default:
      return std::nullopt;
  }
}

inline cudaStream_t CurrentStream() { return c10::cuda::getCurrentCUDAStream(); }

}  // namespace fuseserve::ops
