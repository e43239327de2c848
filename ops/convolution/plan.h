// How the implicit GEMM divides a convolution, and when it beats cuDNN. Plain arithmetic, so tests
// need no GPU.

#pragma once

#include <vector>

#include "ops/common/gpu.h"

namespace fuseserve::ops::convolution {

inline constexpr int kTilePixels = 64;
// A K block is this much of a filter.
inline constexpr int kBlockBytes = 128;
inline constexpr int kMaxParts = 8;

// A convolution as a GEMM: each pixel's window times each channel's filter.
struct ImplicitShape {
  DType type;
  int64_t pixels;    // Of the result, in all images.
  int64_t channels;  // Of the result.
  int64_t k;         // Elements in a filter.

  [[nodiscard]] int KBlocks() const {
    return static_cast<int>(CeilDiv(k * ByteSize(type), kBlockBytes));
  }
};

struct ImplicitPlan {
  int tile_channels;  // 32 or 64.
  int shift;          // The logarithm of Parts().
  int k_blocks;
  int pixel_tiles;
  int channel_tiles;

  // Blocks in a cluster, which share a tile's K blocks.
  [[nodiscard]] FUSESERVE_HOST_DEVICE int Parts() const { return 1 << shift; }
  [[nodiscard]] int64_t Blocks() const { return int64_t{pixel_tiles} * channel_tiles * Parts(); }
};

// Every way in which the kernel can run the shape. There is always one.
std::vector<ImplicitPlan> ImplicitPlans(const ImplicitShape& shape);

// The one of those with the least estimated time.
ImplicitPlan PlanImplicit(const ImplicitShape& shape, const Gpu& gpu);

double EstimateMicroseconds(const ImplicitPlan& plan, const Gpu& gpu);

// What cuDNN's time depends on, besides the shape.
struct CudnnWork {
  bool has_window = false;       // Of more than one pixel.
  bool has_second_pass = false;  // For an epilogue that it cannot fuse.
};

bool BeatsCudnn(const ImplicitShape& shape, const CudnnWork& work, const Gpu& gpu);

}  // namespace fuseserve::ops::convolution
