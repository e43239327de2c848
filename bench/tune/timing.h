#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "ops/common/gpu.h"

namespace fuseserve::tune {

// Ends the program on an error.
void Check(cudaError_t error);

// Device memory of values uniform on [low, 1), kept until the program ends.
void* RandomArray(ops::DType type, int64_t bytes, float low);

// The ceiling for an op that reads and writes once. A memcpy node in a graph is slower.
void Copy(void* to, const void* from, int64_t bytes, cudaStream_t stream);

// The median time of launch(call, stream), from replays of a CUDA graph of `calls` calls.
double Microseconds(int calls, const std::function<void(int, cudaStream_t)>& launch);

// Each prints, for a list of shapes, the time of the chosen plan and of the best `shown` others.
void TuneSoftmax(int shown);
void TuneLinear(int shown);

}  // namespace fuseserve::tune
