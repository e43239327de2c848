#include "bench/tune/timing.h"

#include <array>
#include <cstdio>
#include <cstdlib>

#include "ops/common/map.cuh"

namespace fuseserve::tune {
namespace {

template <typename T>
__global__ void Fill(T* values, int64_t count, float low) {
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    uint64_t bits = (i + reinterpret_cast<uintptr_t>(values)) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 29) * 0x94d049bb133111ebu;
    values[i] = low + (1.0f - low) * (bits >> 40) * 0x1p-24f;
  }
}

struct Unchanged {
  template <int kCount>
  __device__ void operator()(ops::Floats<kCount> (& /*values*/)[1], int64_t /*index*/) const {}
};

}  // namespace

void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "fuseserve-tune: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

void* RandomArray(ops::DType type, int64_t bytes, float low) {
  void* values = nullptr;
  Check(cudaMalloc(&values, bytes));
  Check(ops::WithElementType(type, [&]<typename T>(T) {
    Fill<<<4096, 256>>>(static_cast<T*>(values), bytes / sizeof(T), low);
    return cudaDeviceSynchronize();
  }));
  return values;
}

void Copy(void* to, const void* from, int64_t bytes, cudaStream_t stream) {
  const ops::MapArrays<float, 1> arrays{
      {static_cast<const float*>(from)}, static_cast<float*>(to), bytes / 4};
  Check(LaunchMap(arrays, Unchanged{}, stream));
}

double Microseconds(int calls, const std::function<void(int, cudaStream_t)>& launch) {
  cudaStream_t stream = cudaStreamPerThread;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  for (int call = 0; call < calls; ++call) launch(call, stream);
  Check(cudaStreamEndCapture(stream, &graph));
  Check(cudaGraphInstantiate(&replay, graph));

  std::array<float, 3> milliseconds{};
  std::array<cudaEvent_t, 4> marks{};
  for (cudaEvent_t& mark : marks) {
    Check(cudaEventCreate(&mark));
    Check(cudaGraphLaunch(replay, stream));
    Check(cudaEventRecord(mark, stream));
  }
  Check(cudaStreamSynchronize(stream));
  for (size_t i = 0; i < milliseconds.size(); ++i) {
    Check(cudaEventElapsedTime(&milliseconds[i], marks[i], marks[i + 1]));
  }
  for (cudaEvent_t mark : marks) Check(cudaEventDestroy(mark));
  Check(cudaGraphExecDestroy(replay));
  Check(cudaGraphDestroy(graph));
  std::sort(milliseconds.begin(), milliseconds.end());
  return 1000.0 * milliseconds[1] / calls;
}

}  // namespace fuseserve::tune
