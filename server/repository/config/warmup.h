#pragma once

#include <vector>

#include "proto/model_config.pb.h"
#include "server/repository/files.h"
#include "server/repository/model.h"

namespace fuseserve {

// Builds the batches of `model_warmup`, as if their rows had come in requests.
Result<std::vector<WarmupSample>> ReadWarmup(const inference::ModelConfig& config,
                                             const ModelSpec& spec, const ModelFolder& folder);

}  // namespace fuseserve
