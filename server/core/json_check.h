#pragma once

#include <string>

#include "server/core/status.h"

namespace fuseserve {

constexpr int kMaxJsonDepth = 100;

// Refuses text that is not JSON, or that is nested too deeply. Call it before Protobuf's parser,
// whose releases before 22 spend many minutes on deep nesting.
Status CheckJson(const std::string& text);

}  // namespace fuseserve
