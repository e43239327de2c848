#include <array>
#include <cstdio>
#include <vector>

#include "bench/tune/timing.h"
#include "ops/convolution/kernel.h"

namespace fuseserve::tune {
namespace {

namespace convolution = ops::convolution;
using convolution::ImplicitPlan;
using ops::DType;

constexpr int64_t kArrayBytes = int64_t{1} << 28;
constexpr int kCalls = 12;

// Square, with the padding that keeps the size at a stride of 1.
struct Layer {
  int size;
  int in_channels;
  int channels;
  int window;
};

constexpr auto kLayers = std::to_array<Layer>(
    {{56, 64, 64, 3},    {56, 64, 256, 1},  {56, 256, 64, 1},  {28, 128, 128, 3},
     {28, 128, 512, 1},  {28, 512, 128, 1}, {14, 256, 256, 3}, {14, 256, 1024, 1},
     {14, 1024, 256, 1}, {7, 512, 512, 3},  {7, 512, 2048, 1}, {7, 2048, 512, 1},
     {112, 16, 96, 1},   {112, 32, 32, 3},  {56, 144, 24, 1},  {28, 40, 240, 1},
     {14, 576, 96, 1},   {14, 128, 32, 3},  {7, 960, 160, 1},  {1, 672, 168, 1}});

struct Arrays {
  const void* x;
  const char* weights;
  void* out;
};

void TuneLayer(DType type, int batch, const Layer& layer, const Arrays& arrays, int shown) {
  const convolution::ImplicitShape shape{type, int64_t{batch} * layer.size * layer.size,
                                         layer.channels,
                                         int64_t{layer.window} * layer.window * layer.in_channels};
  const convolution::Slide slide{layer.size, layer.size, layer.window, 1, layer.window / 2, 1};
  const auto time = [&](const ImplicitPlan& plan) {
    return Microseconds(kCalls, [&](int call, cudaStream_t stream) {
      // Each call gets other weights, as each layer of a model does.
      const convolution::ImplicitGemm gemm{
          .windows = {arrays.x, batch, slide, slide},
          .in_channels = layer.in_channels,
          .weight = arrays.weights + call * shape.channels * shape.k * ops::ByteSize(type),
          .output = {type,
                     arrays.out,
                     arrays.x,
                     nullptr,
                     {convolution::Nonlinearity::kRelu},
                     layer.channels}};
      Check(LaunchImplicitGemm(gemm, plan, stream));
    });
  };
  std::printf("f%d %ldx%ldx%ld", 8 * ops::ByteSize(type), shape.pixels, shape.channels, shape.k);
  PrintRanked(PlanImplicit(shape, ops::CurrentGpu()), ImplicitPlans(shape), shown, time,
              [&](const ImplicitPlan& plan, double microseconds) {
                std::printf(" | c%d p%d %.2f (%.2f)", plan.tile_channels, plan.Parts(),
                            microseconds, EstimateMicroseconds(plan, ops::CurrentGpu()));
              });
}

}  // namespace

void TuneConvolution(int shown) {
  std::puts(
      "pixels x channels x K; channels in a tile, parts, microseconds (estimate); "
      "the chosen plan is first");
  for (const DType type : {DType::kFloat32, DType::kFloat16}) {
    const Arrays arrays{RandomArray(type, kArrayBytes, 0),
                        static_cast<char*>(RandomArray(type, kArrayBytes, -1)),
                        RandomArray(type, kArrayBytes, 0)};
    for (const int batch : {1, 2, 4, 8}) {
      for (const Layer& layer : kLayers) TuneLayer(type, batch, layer, arrays, shown);
    }
  }
}

}  // namespace fuseserve::tune
