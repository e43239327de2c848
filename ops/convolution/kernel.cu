#include "ops/convolution/kernel.h"

#include "ops/common/launch.cuh"
#include "ops/convolution/runs.cuh"

namespace fuseserve::ops::convolution {
namespace {

// Finishes and stores the elements from `index` on, of which the first is in `channel`.
template <typename T, int kCount>
__device__ __forceinline__ void Finish(Floats<kCount> floats, const Output& output, unsigned index,
                                       unsigned channel) {
  const T* residual = static_cast<const T*>(output.residual);
  if (output.bias != nullptr) AddRun(static_cast<const T*>(output.bias) + channel, floats);
  if (residual != nullptr && !output.epilogue.residual_last) AddRun(residual + index, floats);
  Apply(output.epilogue, floats);
  if (residual != nullptr && output.epilogue.residual_last) AddRun(residual + index, floats);
  StoreRun(floats, static_cast<T*>(output.y) + index);
}

template <typename T, int kCount>
__global__ void __launch_bounds__(kThreads) EpilogueKernel(const Output output, unsigned count) {
  const unsigned index = (blockIdx.x * kThreads + threadIdx.x) * kCount;
  AwaitPreviousKernel();
  AdmitNextKernel();
  if (index >= count) return;
  Finish<T>(LoadRun<kCount>(static_cast<const T*>(output.y) + index), output, index,
            index % output.channels);
}

// A thread's share of the result: a group of channels in `kColumns` neighbouring columns.
template <int kColumns>
struct Place {
  __host__ __device__ static int Tiles(const Windows& windows) {
    return (windows.columns.out + kColumns - 1) / kColumns;
  }

  static int64_t Blocks(const Windows& windows, int channels) {
    return CeilDiv(
        int64_t{windows.batch} * windows.rows.out * Tiles(windows) * channels / kChannelGroup,
        kThreads);
  }

  __device__ Place(const Windows& windows, unsigned channels) {
    unsigned rest = blockIdx.x * kThreads + threadIdx.x;
    const auto take = [&](unsigned size) {
      const unsigned place = rest % size;
      rest /= size;
      return static_cast<int>(place);
    };
    channel = take(channels / kChannelGroup) * kChannelGroup;
    column = take(Tiles(windows)) * kColumns;
    row = take(windows.rows.out);
    image = static_cast<int>(rest);
  }

  int image;
  int row;
  int column;
  int channel;
};

// One row of a window, for a thread's neighbouring columns of the result. `line` and `taps` start
// at its channels, and `left` is its first window's first column.
struct WindowRow {
  const Slide& slide;
  int left;
  int channels;

  template <typename T>
  __device__ Floats<kChannelGroup> Input(const T* line, int column) const {
    if (column < 0 || column >= slide.in) return {};
    return LoadRun<kChannelGroup>(line + column * channels);
  }

  // Each input column is loaded once for all of the windows that hold it.
  template <int kWindow, int kStride, typename T, int kColumns>
  __device__ void AddCommon(const T* line, const T* taps,
                            Floats<kChannelGroup> (&sums)[kColumns]) const {
    Floats<kChannelGroup> weights[kWindow];
#pragma unroll
    for (int j = 0; j < kWindow; ++j) weights[j] = LoadRun<kChannelGroup>(taps + j * channels);
#pragma unroll
    for (int offset = 0; offset < (kColumns - 1) * kStride + kWindow; ++offset) {
      const Floats<kChannelGroup> x = Input(line, left + offset);
#pragma unroll
      for (int out = 0; out < kColumns; ++out) {
        const int j = offset - out * kStride;
        if (j >= 0 && j < kWindow) MultiplyAdd(x, weights[j], sums[out]);
      }
    }
  }

  template <typename T, int kColumns>
  __device__ void AddAny(const T* line, const T* taps,
                         Floats<kChannelGroup> (&sums)[kColumns]) const {
#pragma unroll 2
    for (int j = 0; j < slide.window; ++j) {
      const Floats<kChannelGroup> weight = LoadRun<kChannelGroup>(taps + j * channels);
#pragma unroll
      for (int out = 0; out < kColumns; ++out) {
        MultiplyAdd(Input(line, left + out * slide.stride + j * slide.dilation), weight, sums[out]);
      }
    }
  }

  __device__ static void MultiplyAdd(const Floats<kChannelGroup>& x,
                                     const Floats<kChannelGroup>& weight,
                                     Floats<kChannelGroup>& sum) {
#pragma unroll
    for (int c = 0; c < kChannelGroup; ++c) sum[c] = fmaf(x[c], weight[c], sum[c]);
  }
};

// In place of a window's width and stride, for the kernel that takes any, and any dilation.
constexpr int kAny = 0;

template <typename T, int kWindow, int kStride, int kColumns>
__global__ void __launch_bounds__(kThreads)
    DepthwiseKernel(const Windows windows, const T* weight, const Output output) {
  const int channels = output.channels;
  const Place<kColumns> place(windows, channels);
  AwaitPreviousKernel();
  AdmitNextKernel();
  if (place.image >= windows.batch) return;
  const Slide& rows = windows.rows;
  const Slide& columns = windows.columns;
  const WindowRow window_row{columns, place.column * columns.stride - columns.padding, channels};
  Floats<kChannelGroup> sums[kColumns] = {};
  for (int i = 0; i < rows.window; ++i) {
    const int row = place.row * rows.stride - rows.padding + i * rows.dilation;
    if (row < 0 || row >= rows.in) continue;
    const T* line = static_cast<const T*>(windows.x) +
                    (place.image * rows.in + row) * columns.in * channels + place.channel;
    const T* taps = weight + i * columns.window * channels + place.channel;
    if constexpr (kWindow == kAny) {
      window_row.AddAny(line, taps, sums);
    } else {
      window_row.AddCommon<kWindow, kStride>(line, taps, sums);
    }
  }
  const int first =
      (place.image * windows.rows.out + place.row) * windows.columns.out + place.column;
#pragma unroll
  for (int out = 0; out < kColumns; ++out) {
    if (place.column + out >= windows.columns.out) break;
    Finish<T>(sums[out], output, (first + out) * channels + place.channel, place.channel);
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    MaxPoolKernel(const Windows windows, const Output output) {
  const int channels = output.channels;
  const Place<1> place(windows, channels);
  AwaitPreviousKernel();
  AdmitNextKernel();
  if (place.image >= windows.batch) return;
  const int top = place.row * windows.rows.stride - windows.rows.padding;
  const int left = place.column * windows.columns.stride - windows.columns.padding;
  Floats<kChannelGroup> most;
  Transform(most = {}, [](float) { return -INFINITY; });
  for (int row = max(top, 0); row < min(top + windows.rows.window, windows.rows.in); ++row) {
    const T* line = static_cast<const T*>(windows.x) +
                    (place.image * windows.rows.in + row) * windows.columns.in * channels +
                    place.channel;
    for (int column = max(left, 0); column < min(left + windows.columns.window, windows.columns.in);
         ++column) {
      const Floats<kChannelGroup> x = LoadRun<kChannelGroup>(line + column * channels);
#pragma unroll
      for (int c = 0; c < kChannelGroup; ++c)
        most[c] = x[c] > most[c] || isnan(x[c]) ? x[c] : most[c];
    }
  }
  const int pixel =
      (place.image * windows.rows.out + place.row) * windows.columns.out + place.column;
  StoreRun(most, static_cast<T*>(output.y) + pixel * channels + place.channel);
}

template <typename T, int kWindow, int kStride, int kColumns>
cudaError_t LaunchDepthwiseAs(const Windows& windows, const void* weight, const Output& output,
                              cudaStream_t stream) {
  return Launch(DepthwiseKernel<T, kWindow, kStride, kColumns>,
                {.blocks = Place<kColumns>::Blocks(windows, output.channels),
                 .threads = kThreads,
                 .overlap = CurrentGpu().has_wgmma},
                stream, windows, static_cast<const T*>(weight), output);
}

}  // namespace

cudaError_t LaunchEpilogue(const Output& output, int64_t count, cudaStream_t stream) {
  return WithElementType(output.type, [&]<typename T>(T) {
    const bool is_packed = output.channels % Pack<T>::kSize == 0;
    return Launch(is_packed ? EpilogueKernel<T, Pack<T>::kSize> : EpilogueKernel<T, 1>,
                  {.blocks = CeilDiv(count, kThreads * (is_packed ? Pack<T>::kSize : 1)),
                   .threads = kThreads,
                   .overlap = CurrentGpu().has_wgmma},
                  stream, output, static_cast<unsigned>(count));
  });
}

cudaError_t LaunchDepthwise(const Windows& windows, const void* weight, const Output& output,
                            cudaStream_t stream) {
  return WithElementType(output.type, [&]<typename T>(T) {
    const auto is = [&](int window, int stride) {
      const Slide& columns = windows.columns;
      return columns.window == window && columns.stride == stride && columns.dilation == 1;
    };
    const auto launch = is(3, 1)   ? LaunchDepthwiseAs<T, 3, 1, 4>
                        : is(3, 2) ? LaunchDepthwiseAs<T, 3, 2, 2>
                        : is(5, 1) ? LaunchDepthwiseAs<T, 5, 1, 4>
                        : is(5, 2) ? LaunchDepthwiseAs<T, 5, 2, 2>
                        : is(7, 1) ? LaunchDepthwiseAs<T, 7, 1, 7>
                                   : LaunchDepthwiseAs<T, kAny, kAny, 4>;
    return launch(windows, weight, output, stream);
  });
}

cudaError_t LaunchMaxPool(const Windows& windows, const Output& output, cudaStream_t stream) {
  return WithElementType(output.type, [&]<typename T>(T) {
    return Launch(MaxPoolKernel<T>,
                  {.blocks = Place<1>::Blocks(windows, output.channels),
                   .threads = kThreads,
                   .overlap = CurrentGpu().has_wgmma},
                  stream, windows, output);
  });
}

}  // namespace fuseserve::ops::convolution
