#pragma once

#include <cuda_runtime_api.h>

#include <cstdio>
#include <functional>
#include <map>
#include <ranges>
#include <vector>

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

// Ends a line with print(plan, time(plan)) for the chosen plan, and then for the best `shown`.
template <typename Plan, typename Time, typename Print>
void PrintRanked(const Plan& chosen, const std::vector<Plan>& plans, int shown, Time time,
                 Print print) {
  print(chosen, time(chosen));
  std::multimap<double, Plan> ranked;
  for (const Plan& plan : plans) {
    if (shown > 0) ranked.emplace(time(plan), plan);
  }
  for (const auto& [microseconds, plan] : ranked | std::views::take(shown)) {
    print(plan, microseconds);
  }
  std::puts("");
}

// Each prints, for a list of shapes, the time of the chosen plan and of the best `shown` others.
void TuneSoftmax(int shown);
void TuneLinear(int shown);
void TuneConvolution(int shown);

}  // namespace fuseserve::tune
