// Which kernel runs a convolution of one group.

#pragma once

#include <cstdlib>
#include <string_view>

#include "ops/convolution/cudnn.h"
#include "ops/convolution/plan.h"

namespace fuseserve::ops::convolution {

// For a layer that the implicit GEMM can run. FUSESERVE_CONVOLUTION_PATH is read on every call, so
// one process can try each path.
inline bool UsesImplicitGemm(const Layer& layer, const ImplicitShape& shape,
                             const CudnnWork& work) {
  const char* const setting = std::getenv("FUSESERVE_CONVOLUTION_PATH");
  const std::string_view name = setting != nullptr ? setting : "";
  TORCH_CHECK(
      name.empty() || name == "auto" || name == "own" || name == "cudnn",
      "fuseserve: expected FUSESERVE_CONVOLUTION_PATH to be auto, own or cudnn, but it is '", name,
      "'");
  const bool is_float = shape.type == DType::kFloat32;
  if (name == "cudnn" || !CurrentGpu().has_wgmma || (is_float && !AllowsTf32())) return false;
  return name == "own" ||
         (BeatsCudnn(shape, work, CurrentGpu()) && (!is_float || RoundsToTf32(layer)));
}

}  // namespace fuseserve::ops::convolution
