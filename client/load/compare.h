#pragma once

#include <optional>
#include <string>

#include "client/tensor.h"

namespace fuseserve::client {

// Says how `actual` differs from `expected`, or nothing if it matches. Both have valid data.
//
// Floats of any two widths match when, in each row, the norm of the difference is at most
// `tolerance` times the norm of the expected row, and NaNs and infinities are in the same places.
// Everything else must be equal.
std::optional<std::string> FindDifference(const Tensor& actual, const Tensor& expected,
                                          double tolerance);

}  // namespace fuseserve::client
