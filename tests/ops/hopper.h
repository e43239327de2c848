#pragma once

#include "ops/common/gpu.h"
#include "ops/product/plan.h"

namespace fuseserve::ops {

inline constexpr Gpu kHopper{.sm_count = 132,
                             .max_threads_per_sm = 2048,
                             .max_cluster = 16,
                             .has_wgmma = true,
                             .has_mma = true,
                             .max_shared_bytes = 227 * 1024};

// An H100's.
inline constexpr product::ClusterCapacity kCapacity{0, 132, 66, 39, 30, 22, 17, 15, 15};

}  // namespace fuseserve::ops
