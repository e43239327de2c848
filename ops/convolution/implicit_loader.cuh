// The implicit GEMM's operands on their way to shared memory. A stage holds one K block of the
// tile's windows and then of its filters, a row each, with the packs of a row swizzled.

#pragma once

#include "ops/common/hopper.cuh"
#include "ops/convolution/kernel.h"

namespace fuseserve::ops::convolution {

inline constexpr int kImplicitThreads = 256;
inline constexpr int kRowPacks = kBlockBytes / kPackBytes;

__device__ __forceinline__ int PlaceInStage(int row, int pack) {
  return row * kBlockBytes + (pack ^ row % kRowPacks) * kPackBytes;
}

// Has the compiler work a value out here, and keep it. It would otherwise do so where the value is
// used: after the wait for the previous kernel, or in a loop.
template <typename Word>
__device__ __forceinline__ Word Pinned(Word value) {
  asm volatile("" : "+r"(value));
  return value;
}

// A block's share of the GEMM.
struct ImplicitBlock {
  __device__ ImplicitBlock(const ImplicitGemm& gemm, const ImplicitPlan& plan)
      : shift(plan.shift),
        part(blockIdx.x & (plan.Parts() - 1)),
        pixel_tile((blockIdx.x >> shift) / plan.channel_tiles),
        first_channel((blockIdx.x >> shift) % plan.channel_tiles * plan.tile_channels),
        begin(part * plan.k_blocks >> shift),
        k_blocks(Pinned(((part + 1) * plan.k_blocks >> shift) - begin)),
        pixels(gemm.windows.batch * gemm.windows.rows.out * gemm.windows.columns.out) {}

  int shift;  // The logarithm of the number of parts.
  int part;
  int pixel_tile;
  int first_channel;
  int begin;
  int k_blocks;
  unsigned pixels;  // Of the whole result.
};

// A thread copies the same pack of a few rows, for one K block after another. Offsets are unsigned,
// since those of the padding may wrap.
template <typename T, int kTileChannels>
class ImplicitLoader {
 public:
  __device__ ImplicitLoader(const ImplicitGemm& gemm, const ImplicitBlock& block)
      : gemm_(gemm), place_(Pinned(PlaceInStage(Row(0), threadIdx.x % kRowPacks))) {
    const Slide& rows = gemm.windows.rows;
    const Slide& columns = gemm.windows.columns;
    const unsigned k = block.begin * kBlockElements + threadIdx.x % kRowPacks * Pack<T>::kSize;
    const unsigned tap = k / gemm.in_channels;
    channel_ = Pinned(k % gemm.in_channels);
    tap_row_ = Pinned(tap / columns.window);
    tap_column_ = Pinned(tap % columns.window);
#pragma unroll
    for (int i = 0; i < kPixelRows; ++i) {
      const unsigned pixel = block.pixel_tile * kTilePixels + Row(i);
      const unsigned line = pixel / columns.out;
      // A pixel past the end gets a window that lies wholly below the image.
      top_[i] = pixel < block.pixels ? line % rows.out * rows.stride - rows.padding : rows.in;
      left_[i] = Pinned(pixel % columns.out * columns.stride - columns.padding);
      corner_[i] = Pinned((line / rows.out * rows.in + top_[i]) * columns.in + left_[i]);
    }
#pragma unroll
    for (int i = 0; i < kFilterRows; ++i) {
      // A channel past the end repeats the last, and is never written.
      const int channel = min(block.first_channel + ChannelOf(Row(i)), gemm.output.channels - 1);
      filters_[i] = static_cast<const T*>(gemm.weight) + channel * Depth() + k;
    }
    AimAtTap();
  }

  // Before the first Fetch. The blocks that read the same filters share the work.
  __device__ void PrefetchFilters(const ImplicitPlan& plan, const ImplicitBlock& block) const {
    if (threadIdx.x % kRowPacks != 0) return;
    const unsigned count =
        min(block.k_blocks * kBlockElements, Depth() - block.begin * kBlockElements);
#pragma unroll
    for (int i = 0; i < kFilterRows; ++i) {
      if (Row(i) % plan.pixel_tiles == block.pixel_tile) {
        PrefetchToL2(filters_[i], count * sizeof(T));
      }
    }
  }

  // Starts to copy the next K block.
  __device__ void Fetch(uint32_t stage) {
    constexpr int kApart = kRowsAtOnce * kBlockBytes;
#pragma unroll
    for (int i = 0; i < kPixelRows; ++i) {
      CopyPack(stage + place_ + i * kApart, windows_[i], inside_[i]);
      windows_[i] += kBlockElements;
    }
#pragma unroll
    for (int i = 0; i < kFilterRows; ++i) {
      CopyPack(stage + place_ + (kPixelRows + i) * kApart, filters_[i], InFilter());
      filters_[i] += kBlockElements;
    }
    channel_ += kBlockElements;
    if (channel_ < gemm_.in_channels) return;
#pragma unroll 1
    do {
      channel_ -= gemm_.in_channels;
      const bool wraps = ++tap_column_ == gemm_.windows.columns.window;
      tap_column_ = wraps ? 0 : tap_column_;
      tap_row_ += wraps;
    } while (channel_ >= gemm_.in_channels);
    AimAtTap();
  }

 private:
  static constexpr unsigned kBlockElements = kBlockBytes / sizeof(T);
  static constexpr int kRowsAtOnce = kImplicitThreads / kRowPacks;
  static constexpr int kPixelRows = kTilePixels / kRowsAtOnce;
  static constexpr int kFilterRows = kTileChannels / kRowsAtOnce;

  __device__ static unsigned Row(int i) { return threadIdx.x / kRowPacks + i * kRowsAtOnce; }

  // The order of the filters that leaves each lane with the sums of four neighbouring channels.
  __device__ static int ChannelOf(int row) {
    return row / 16 * 16 + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2;
  }

  __device__ unsigned Depth() const {
    return gemm_.windows.rows.window * gemm_.windows.columns.window * gemm_.in_channels;
  }

  __device__ bool InFilter() const { return tap_row_ < gemm_.windows.rows.window; }

  __device__ void AimAtTap() {
    const Slide& rows = gemm_.windows.rows;
    const Slide& columns = gemm_.windows.columns;
    const unsigned down = tap_row_ * rows.dilation;
    const unsigned right = tap_column_ * columns.dilation;
#pragma unroll
    for (int i = 0; i < kPixelRows; ++i) {
      inside_[i] = InFilter() & (top_[i] + down < rows.in) & (left_[i] + right < columns.in);
      windows_[i] = static_cast<const T*>(gemm_.windows.x) +
                    ((corner_[i] + down * columns.in + right) * gemm_.in_channels + channel_);
    }
  }

  const ImplicitGemm& gemm_;
  const int place_;
  // The pack's place in a filter.
  unsigned tap_row_;
  unsigned tap_column_;
  unsigned channel_;
  // Each window's first row and column, and the number of that pixel.
  unsigned top_[kPixelRows];
  unsigned left_[kPixelRows];
  unsigned corner_[kPixelRows];
  // The next packs, and whether they are in the image.
  const T* windows_[kPixelRows];
  bool inside_[kPixelRows];
  const T* filters_[kFilterRows];
};

}  // namespace fuseserve::ops::convolution
