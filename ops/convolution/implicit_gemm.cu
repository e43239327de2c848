// A small convolution on Hopper, with its epilogue. Such a layer is all latency, so this starts
// while the previous kernel still runs, and spreads each tile's K blocks over warps and a cluster.

#include "ops/common/launch.cuh"
#include "ops/convolution/implicit_loader.cuh"
#include "ops/convolution/runs.cuh"

namespace fuseserve::ops::convolution {
namespace {

// A warp's sums are in slots of 8 pixels by 16 channels, in which a lane has four channels.
constexpr int kSlots = 8;

// Two blocks fit an SM, so that the next layer's can wait there.
struct Shared {
  char stages[80 * 1024];
  // For each slot that the block finishes, each part, and each thread that has sent it.
  float4 sums[kSlots][kImplicitThreads];
  uint64_t received;  // A barrier, which counts the bytes of `sums` in a cluster.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kWarps = kImplicitThreads / kWarpSize;
// A warp multiplies a patch of this many pixels by this many channels.
constexpr int kPatch = 32;

// A warp's share of a tile: a patch, and a share of each K block.
template <int kTileChannels>
struct Role {
  static constexpr int kPatches = kTilePixels / kPatch * kTileChannels / kPatch;
  static constexpr int kShares = kWarps / kPatches;

  __device__ int FirstPixel() const { return patch % 2 * kPatch; }
  __device__ int FirstChannel() const { return patch / 2 * kPatch; }

  const int lane = threadIdx.x % kWarpSize;
  const int patch = threadIdx.x / kWarpSize % kPatches;
  const int share = threadIdx.x / kWarpSize / kPatches;
};

// For each 16 pixels and each 8 filters, as the tensor cores hold them.
using PatchSums = float[2][4][4];

template <typename T, int kTileChannels>
class Multiplier {
 public:
  __device__ void Add(uint32_t stage, PatchSums& sums) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      uint32_t windows[2][4];
      uint32_t filters[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        Read(stage + (windows_ ^ step * kStepBytes) + 16 * i * kBlockBytes, windows[i]);
        Read(stage + (filters_ ^ step * kStepBytes) + 16 * i * kBlockBytes, filters[i]);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        Mma<T>(windows[i / 4], filters[i / 2 % 2] + i % 2 * 2, sums[i / 4][i % 4]);
      }
    }
  }

 private:
  static constexpr int kStepBytes = 2 * kPackBytes;
  static constexpr int kSteps = kBlockBytes / kStepBytes / Role<kTileChannels>::kShares;

  // 16 rows of one step. Float32 is rounded, because the tensor cores would truncate it.
  __device__ static void Read(uint32_t place, uint32_t (&words)[4]) {
    LoadMatrices(place, words);
    if constexpr (kIsFloat<T>) {
      for (uint32_t& word : words) word = RoundToTf32(word);
    }
  }

  __device__ int Place(int row, int pack) const {
    return Pinned(PlaceInStage(row, 2 * role_.share * kSteps + pack));
  }

  const Role<kTileChannels> role_{};
  // Where the lane points ldmatrix in the first step.
  const int windows_ = Place(role_.FirstPixel() + role_.lane % 16, role_.lane / 16);
  const int filters_ =
      Place(kTilePixels + role_.FirstChannel() + role_.lane / 16 * 8 + role_.lane % 8,
            role_.lane / 8 % 2);
};

// Slot s of each patch is finished by block s % parts. There the warps with that patch take such
// slots in turn, and add up what every warp with the patch has sent.
template <typename T, int kTileChannels>
class Finisher {
 public:
  __device__ Finisher(const Output& output, const ImplicitBlock& block, Shared& shared)
      : output_(output), block_(block), shared_(shared) {
    const auto slot = [&](int turn) { return (OwnSlot(turn) << block.shift) + block.part; };
    // The same in every turn, since kShares is even.
    channel_ =
        Pinned(block.first_channel + role_.FirstChannel() + slot(0) % 2 * 16 + role_.lane % 4 * 4);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const unsigned pixel =
          block.pixel_tile * kTilePixels + role_.FirstPixel() + slot(turn) / 2 * 8 + role_.lane / 4;
      const bool writes = slot(turn) < kSlots && pixel < block.pixels && channel_ < output.channels;
      places_[turn] = Pinned(writes ? static_cast<int>(pixel * output.channels + channel_) : -1);
    }
  }

  // They then arrive during the products.
  __device__ void ReadAddends() {
    const auto read = [](const void* array, int at) {
      return *reinterpret_cast<const Channels*>(static_cast<const T*>(array) + at);
    };
    if (output_.bias != nullptr && places_[0] >= 0) bias_ = read(output_.bias, channel_);
    if (output_.residual == nullptr) return;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (places_[turn] >= 0) residuals_[turn] = read(output_.residual, places_[turn]);
    }
  }

  __device__ void Exchange(const PatchSums& sums) const {
    const auto value = [&](int slot) {
      const float* const first = sums[slot / 4][slot % 2 * 2] + slot / 2 % 2 * 2;
      const float* const second = sums[slot / 4][slot % 2 * 2 + 1] + slot / 2 % 2 * 2;
      return float4{first[0], first[1], second[0], second[1]};
    };
    if (block_.shift == 0) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) shared_.sums[slot][threadIdx.x] = value(slot);
      __syncthreads();
      return;
    }
    __cluster_barrier_wait();  // Every block's barrier now exists.
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int owner = slot & ((1 << block_.shift) - 1);
      SendToBlock(owner, &shared_.sums[slot - owner + block_.part][threadIdx.x], &shared_.received,
                  value(slot));
    }
    AwaitSent(&shared_.received);
  }

  // All turns go through each step together, so that their latencies overlap.
  __device__ void Write() const {
    if (places_[0] < 0) return;
    Results y{};
#pragma unroll 2
    for (int part = 0; part < 1 << block_.shift; ++part) {
#pragma unroll
      for (int i = 0; i < kTurns * kShares; ++i) {
        const int turn = i / kShares;
        const int sender = (i % kShares * kPatches + role_.patch) * kWarpSize + role_.lane;
        float4 sum{};
        if (places_[turn] >= 0) sum = shared_.sums[(OwnSlot(turn) << block_.shift) + part][sender];
        Add(Floats<kChannelGroup>{sum.x, sum.y, sum.z, sum.w}.values, turn, y);
      }
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) Add(bias_.elements, turn, y);
    if (!output_.epilogue.residual_last) AddResiduals(y);
    Apply(output_.epilogue, y);
    if (output_.epilogue.residual_last) AddResiduals(y);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const float* const own = y.values + turn * kChannelGroup;
      if (places_[turn] < 0) continue;
      StoreRun(Floats<kChannelGroup>{own[0], own[1], own[2], own[3]},
               static_cast<T*>(output_.y) + places_[turn]);
    }
  }

 private:
  using Channels = Run<T, kChannelGroup>;
  static constexpr int kPatches = Role<kTileChannels>::kPatches;
  static constexpr int kShares = Role<kTileChannels>::kShares;
  static constexpr int kTurns = kSlots / kShares;
  using Results = Floats<kTurns * kChannelGroup>;

  template <typename Element>
  __device__ static void Add(const Element (&addends)[kChannelGroup], int turn, Results& y) {
#pragma unroll
    for (int i = 0; i < kChannelGroup; ++i) {
      y[turn * kChannelGroup + i] += static_cast<float>(addends[i]);
    }
  }

  __device__ void AddResiduals(Results& y) const {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) Add(residuals_[turn].elements, turn, y);
  }

  __device__ int OwnSlot(int turn) const { return role_.share + turn * kShares; }

  const Output& output_;
  const ImplicitBlock& block_;
  Shared& shared_;
  const Role<kTileChannels> role_{};
  int channel_;
  int places_[kTurns];  // In the result, or -1.
  Channels bias_{};
  Channels residuals_[kTurns]{};
};

__device__ __forceinline__ void ExpectSums(Shared& shared) {
  namespace ptx = cuda::ptx;
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(&shared.received, 1);
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  }
  __syncthreads();  // Racecheck takes the whole warp for the writer of the barrier.
  if (threadIdx.x == 0) {
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                   &shared.received, uint32_t{sizeof(shared.sums)});
  }
  __cluster_barrier_arrive_relaxed();
}

#endif

template <typename T, int kTileChannels>
__global__ void __launch_bounds__(kImplicitThreads, 2)
    ImplicitGemmKernel(const __grid_constant__ ImplicitGemm gemm,
                       const __grid_constant__ ImplicitPlan plan) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int kStageBytes = (kTilePixels + kTileChannels) * kBlockBytes;
  constexpr int kStages = sizeof(Shared::stages) / kStageBytes;
  extern __shared__ __align__(kBlockBytes) char memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  const ImplicitBlock block(gemm, plan);
  ImplicitLoader<T, kTileChannels> loader(gemm, block);
  Finisher<T, kTileChannels> finisher(gemm.output, block, shared);
  const Multiplier<T, kTileChannels> multiplier;
  const uint32_t first_stage = Pinned(SharedAddress(shared.stages));
  // Only into L2: the previous kernel may yet write the weight.
  loader.PrefetchFilters(plan, block);
  if (plan.Parts() > 1) ExpectSums(shared);

  AwaitPreviousKernel();
#pragma unroll
  for (int k_block = 0; k_block < kStages - 1; ++k_block) {
    if (k_block < block.k_blocks) loader.Fetch(first_stage + k_block * kStageBytes);
    CommitCopies();
  }
  finisher.ReadAddends();
  AdmitNextKernel();
  PatchSums sums = {};
  const uint32_t last_stage = first_stage + (kStages - 1) * kStageBytes;
  uint32_t stage = first_stage;
  uint32_t free_stage = last_stage;
#pragma unroll 1
  for (int left = block.k_blocks; left > 0; --left) {
    AwaitCopies<kStages - 2>();
    __syncthreads();
    multiplier.Add(stage, sums);
    if (left >= kStages) loader.Fetch(free_stage);
    CommitCopies();
    free_stage = stage;
    stage = stage == last_stage ? first_stage : stage + kStageBytes;
  }
  finisher.Exchange(sums);
  finisher.Write();
#else
  __trap();
#endif
}

}  // namespace

cudaError_t LaunchImplicitGemm(const ImplicitGemm& gemm, const ImplicitPlan& plan,
                               cudaStream_t stream) {
  const LaunchShape shape{.blocks = plan.Blocks(),
                          .threads = kImplicitThreads,
                          .shared_bytes = sizeof(Shared),
                          .cluster = plan.Parts(),
                          .overlap = true};
  return WithElementType(gemm.output.type, [&]<typename T>(T) {
    return Launch(plan.tile_channels == 64 ? ImplicitGemmKernel<T, 64> : ImplicitGemmKernel<T, 32>,
                  shape, stream, gemm, plan);
  });
}

}  // namespace fuseserve::ops::convolution
