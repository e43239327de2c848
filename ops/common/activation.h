#pragma once

#include <cstdint>

namespace fuseserve::ops {

enum class Activation : uint8_t { kNone, kRelu, kGelu, kGeluTanh, kSilu };

}  // namespace fuseserve::ops
