// How the skinny GEMM divides its work: few rows, times a weight that was split at load and that
// fits the shared memory of one wave of blocks. Plain arithmetic, so tests need no GPU.

#pragma once

#include "ops/product/plan.h"

namespace fuseserve::ops::product {

// Of x, in a tile.
inline constexpr int kSkinnyRows = 64;

// That tell when parts of a block's weight have arrived.
inline constexpr int kSkinnyBarriers = 4;

struct SkinnyKernel {
  int tile_b;
  int groups;
};

// Those that are compiled. With these a wave is nearly full at most sizes.
inline constexpr auto kSkinnyKernels = std::to_array<SkinnyKernel>(
    {{16, 3}, {32, 3}, {40, 3}, {48, 2}, {48, 3}, {56, 3}, {72, 3}, {96, 2}});

struct SkinnyPlan {
  int tile_b;  // Features in a tile.
  int groups;  // Warpgroups in a block, which share its K blocks.
  int parts;   // Blocks in a cluster, which share a tile's K blocks. A power of two.
  int stages;  // The most K blocks that a block has.
  int row_tiles;
  int blocks;

  [[nodiscard]] int SharedBytes() const;
};

// Every way in which the kernel can run the shape. There may be none.
std::vector<SkinnyPlan> SkinnyPlans(const GemmShape& shape, const ClusterCapacity& capacity);

// The one of those with the least estimated time. It beats the persistent kernel wherever it fits.
std::optional<SkinnyPlan> PlanSkinny(const GemmShape& shape, const ClusterCapacity& capacity);

// Fitted to timings on an H100, within 5% on average.
double EstimateSkinnyMicroseconds(const GemmShape& shape, const SkinnyPlan& plan);

}  // namespace fuseserve::ops::product
