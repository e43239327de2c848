#pragma once

#include <memory>

#include "server/core/executor_factory.h"
#include "server/torch/prepared_model.h"

namespace fuseserve {

// An instance on the model's GPU, with its own streams, pinned staging and CUDA graphs.
std::unique_ptr<Executor> MakeGpuExecutor(const LoadRequest& request, const ModelOptions& options,
                                          const PreparedModel& model);

}  // namespace fuseserve
