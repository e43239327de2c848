#pragma once

#include <string>

#include "proto/model_config.pb.h"
#include "server/core/status.h"

namespace fuseserve {

constexpr size_t kMaxConfigBytes = size_t{16} << 20;

// Reads protobuf text. An error starts with "`source`:line:column".
Result<inference::ModelConfig> ParseConfigText(const std::string& text, const std::string& source);

// Reads the JSON form that the load call carries.
Result<inference::ModelConfig> ParseConfigJson(const std::string& json);

}  // namespace fuseserve
