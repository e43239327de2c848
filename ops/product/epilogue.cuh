// From a staged tile to the output: joining parts, repair, bias, activation and residual.

#pragma once

#include "ops/product/repair.cuh"
#include "ops/product/staged_tile.cuh"

namespace fuseserve::ops::product {

inline constexpr int kAllWritten = -1;

// Whether results can be stored four at a time.
FUSESERVE_HOST_DEVICE inline bool IsInFours(const SplitGemm& gemm) {
  const Epilogue& epilogue = gemm.epilogue;
  return gemm.shape.features % 4 == 0 && epilogue.out != nullptr && IsAligned(epilogue.out) &&
         IsAligned(epilogue.residual);
}

// Finishes rows of a staged tile. A lane has the same four features of each. With kInCluster the
// tile may be shared, and its parts are added in a fixed order, so that results repeat bit for bit.
//
// Beside a warp that multiplies, each load that must wait for another costs hundreds of cycles, be
// it of a parameter or a spilt register. So kQuick leaves out all that is rare: it needs IsInFours,
// and stops at a result that needs repair.
template <bool kInCluster, bool kQuick>
class TileWriter {
 public:
  // Starts the loads that need no sums, so make it before waiting for them.
  __device__ TileWriter(const SplitGemm& gemm, const WorkItem& item)
      : gemm_(gemm), parts_(kInCluster ? item.parts : 1) {
    const GemmPlan& plan = gemm.plan;
    // The reduction keeps it in a uniform register.
    activation_ = static_cast<Activation>(
        __reduce_max_sync(kAllLanes, static_cast<uint32_t>(gemm.epilogue.activation)));
    // A row takes 2 to the power of this many lanes.
    lane_bits_ = 32 - __clz(plan.TileFeatures() / 4 - 1);
    column_ = (Lane() & ((1 << lane_bits_) - 1)) * 4;
    first_row_ = (plan.a_is_weight ? item.b_tile : item.a_tile) * plan.TileRows();
    feature_ = (plan.a_is_weight ? item.a_tile : item.b_tile) * plan.TileFeatures() + column_;
    const int left = static_cast<int>(gemm.shape.features) - feature_;
    features_ = column_ < plan.TileFeatures() ? max(0, min(4, left)) : 0;
    const float* const bias = gemm.epilogue.bias + feature_;
    const SplitRow* const split_rows = gemm.b.SplitRows() + feature_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bias_[i] = i < features_ && gemm.epilogue.bias != nullptr ? __ldg(bias + i) : 0.0f;
      const SplitRow row = i < features_ && !plan.a_is_weight ? split_rows[i] : SplitRow{};
      undo_[i] = row.undo_scale;
      bounds_[i / 2] = i % 2 == 0 ? row.trusted_from : fmaxf(bounds_[i / 2], row.trusted_from);
    }
  }

  // The tile is cut into batches of rows. This warp writes `batch` and every `warps`th after it.
  // Returns the one at which it stopped, or kAllWritten.
  __device__ int Write(const StagedTile& tile, int batch, int warps) {
    if (!kQuick) return WriteWith(gemm_.plan.a_is_weight, tile, batch, warps);
    // Each of these compiles to a loop of its own.
    return gemm_.plan.a_is_weight ? WriteWith(true, tile, batch, warps)
                                  : WriteWith(false, tile, batch, warps);
  }

 private:
  __device__ __forceinline__ int WriteWith(bool a_is_weight, const StagedTile& tile, int batch,
                                           int warps) {
    const GemmPlan& plan = gemm_.plan;
    a_is_weight_ = a_is_weight;
#pragma unroll 1
    for (int part = 0; a_is_weight && part < parts_; ++part) {
      const float4 of = Read(OfPart<float4>(tile.magnitudes + column_, part), features_ > 0);
      bounds_[0] = fmaxf(bounds_[0], fmaxf(of.x, of.y));
      bounds_[1] = fmaxf(bounds_[1], fmaxf(of.z, of.w));
    }
    const int rows = min(plan.TileRows(), static_cast<int>(gemm_.shape.rows) - first_row_);
    const int batch_rows = kBatch * kWarpSize >> lane_bits_;
    LaneRows own{batch * batch_rows + (Lane() >> lane_bits_) * kBatch, features_ > 0 ? rows : 0};
    const int64_t offset = (first_row_ + own.first) * gemm_.shape.features + feature_;
    const int64_t leap = warps * batch_rows * gemm_.shape.features;
    float* out = gemm_.epilogue.out + offset;
#pragma unroll 1
    for (; batch * batch_rows < rows;
         batch += warps, own.first += warps * batch_rows, out += leap) {
      if (!WriteBatch(tile, own, out)) return batch;
    }
    return kAllWritten;
  }

  // Rows in flight for each lane.
  static constexpr int kBatch = 4;
  using Batch = Floats<4 * kBatch>;

  // A lane's rows of the tile in one batch, which are neighbours.
  struct LaneRows {
    int first;
    int end;

    __device__ int operator[](int i) const { return first + i; }
    __device__ bool Has(int i) const { return first + i < end; }
  };

  template <typename T>
  __device__ const T* OfPart(const float* staged, int part) const {
    const void* const own = staged;
#if __CUDA_ARCH__ >= 900
    if (parts_ > 1) return static_cast<const T*>(__cluster_map_shared_rank(own, part));
#endif
    return static_cast<const T*>(own);
  }

  // Zeros unless `wanted`.
  template <typename T>
  __device__ static T Read(const T* from, bool wanted) {
    T value{};
    if (wanted) value = *from;
    return value;
  }

  __device__ bool WriteBatch(const StagedTile& tile, const LaneRows& rows, float* out) const {
    const Epilogue& epilogue = gemm_.epilogue;
    const int64_t step = gemm_.shape.features;
    const float* const addends = epilogue.residual + (out - epilogue.out);
    float4 residual[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch && kQuick; ++i) {
      const auto* const from = addends + i * step;
      if (epilogue.residual != nullptr && rows.Has(i)) {
        residual[i] = __ldca(reinterpret_cast<const float4*>(from));
      }
    }

    Batch y;
    if (const uint32_t doubtful = Gather(tile, rows, y); __any_sync(kAllLanes, doubtful != 0)) {
      if (kQuick) return false;
      const auto place = [&](int pair) {
        return Place{first_row_ + rows[pair / 2], feature_ + pair % 2 * 2};
      };
      RepairPairs(gemm_, doubtful, place, y);
    }
#pragma unroll
    for (int i = 0; i < 4 * kBatch; ++i) y[i] += bias_[i % 4];
    if (!kQuick && epilogue.out == nullptr) {
      WritePartials(y, rows);
      return true;
    }
    Activate(activation_, y);
    if constexpr (kQuick) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (epilogue.residual != nullptr) Add(residual[i], y, i);
        auto* const to = reinterpret_cast<float4*>(out + i * step);
        if (rows.Has(i)) *to = {y[4 * i], y[4 * i + 1], y[4 * i + 2], y[4 * i + 3]};
      }
    } else {
      StoreSingly(y, rows, out - epilogue.out, step);
    }
    return true;
  }

  __device__ static void Add(const float4& four, Batch& y, int row) {
    y[4 * row] += four.x;
    y[4 * row + 1] += four.y;
    y[4 * row + 2] += four.z;
    y[4 * row + 3] += four.w;
  }

  __device__ void StoreSingly(Batch& y, const LaneRows& rows, int64_t offset, int64_t step) const {
    const Epilogue& epilogue = gemm_.epilogue;
    const auto exists = [&](int i) { return rows.Has(i / 4) && i % 4 < features_; };
    if (epilogue.residual != nullptr) {
#pragma unroll
      for (int i = 0; i < 4 * kBatch; ++i) {
        if (exists(i)) y[i] += epilogue.residual[offset + i / 4 * step + i % 4];
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kBatch; ++i) {
      if (exists(i)) epilogue.out[offset + i / 4 * step + i % 4] = y[i];
    }
  }

  // Gives `y` the unscaled products. Returns a bit for each pair that cannot be trusted.
  __device__ uint32_t Gather(const StagedTile& tile, const LaneRows& rows, Batch& y) const {
    const GemmPlan& plan = gemm_.plan;
    const int pitch = plan.TileFeatures() + StagedTile::kPadding;
    // A batch is wholly inside the staged tile or wholly outside, even if the output ends sooner.
    const bool is_staged = rows.Has(0);
    const float* const sums = tile.sums + (is_staged ? rows.first * pitch + column_ : 0);
    const float* const magnitudes = tile.magnitudes + (is_staged ? rows.first : 0);
    // Adding to -0 changes nothing, so for one part this only loads.
    float row_bounds[kBatch] = {};
    Transform(y = {}, [](float) { return -0.0f; });
    const auto add = [&](const float4* first_row, const float4* of_rows, bool wanted) {
      const float4 of = Read(of_rows, wanted);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        Add(Read(first_row + i * (pitch / 4), wanted), y, i);
        row_bounds[i] = fmaxf(row_bounds[i], i == 0 ? of.x : i == 1 ? of.y : i == 2 ? of.z : of.w);
      }
    };
    if (parts_ == 1) {
      add(reinterpret_cast<const float4*>(sums), reinterpret_cast<const float4*>(magnitudes), true);
    } else {
      constexpr int kPartsAtOnce = 4;
#pragma unroll 1
      for (int first = 0; first < parts_; first += kPartsAtOnce) {
#pragma unroll
        for (int i = 0; i < kPartsAtOnce; ++i) {
          const int part = min(first + i, parts_ - 1);
          add(OfPart<float4>(sums, part), OfPart<float4>(magnitudes, part), first + i < parts_);
        }
      }
    }

    if (a_is_weight_) {
      // Rows come in whole groups, so these exist if the first does.
      const SplitRow* const split_rows =
          gemm_.b.SplitRows() + first_row_ + (is_staged ? rows.first : 0);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const SplitRow row = split_rows[i];
        row_bounds[i] = row.trusted_from;
#pragma unroll
        for (int j = 0; j < 4; ++j) y[4 * i + j] *= row.undo_scale;
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4 * kBatch; ++i) y[i] *= undo_[i % 4];
    }

    uint32_t doubtful = 0;
#pragma unroll
    for (int pair = 0; pair < 2 * kBatch; ++pair) {
      const float least = row_bounds[pair / 2] * bounds_[pair % 2];
      const bool exists = rows.Has(pair / 2) && (kQuick || pair % 2 * 2 < features_);
      const bool is_doubtful = exists & !IsTrusted(y[2 * pair], y[2 * pair + 1], least);
      doubtful |= uint32_t{is_doubtful} << (kQuick ? 0 : pair);
    }
    return doubtful;
  }

  // Reduces each row of the tile to one partial of its logsumexp.
  __device__ void WritePartials(Batch& y, const LaneRows& rows) const {
    const GemmPlan& plan = gemm_.plan;
    const auto [scale, low, high] = gemm_.epilogue.logsumexp;
    const int lanes = 1 << lane_bits_;
    MaxSum states[kBatch];
#pragma unroll
    for (int i = 0; i < 4 * kBatch; ++i) {
      y[i] = i % 4 < features_ ? Clamp(2.0f * (y[i] * scale), low, high) : -INFINITY;
      states[i / 4].max = i % 4 == 0 ? y[i] : fmaxf(states[i / 4].max, y[i]);
      states[i / 4].sum = 0.0f;
    }
#pragma unroll 1
    for (int offset = 1; offset < lanes; offset *= 2) {
#pragma unroll
      for (MaxSum& state : states) {
        state.max = fmaxf(state.max, __shfl_xor_sync(kAllLanes, state.max, offset));
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kBatch; ++i) states[i / 4].sum += expf(y[i] - states[i / 4].Shift());
#pragma unroll 1
    for (int offset = 1; offset < lanes; offset *= 2) {
#pragma unroll
      for (MaxSum& state : states) state.sum += __shfl_xor_sync(kAllLanes, state.sum, offset);
    }
    MaxSum* const partials =
        static_cast<MaxSum*>(gemm_.epilogue.partials) + feature_ / plan.TileFeatures();
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (column_ == 0 && rows.Has(i)) {
        partials[int64_t{first_row_ + rows[i]} * plan.FeatureTiles()] = states[i];
      }
    }
  }

  const SplitGemm& gemm_;
  int parts_;
  bool a_is_weight_ = false;
  Activation activation_;
  int lane_bits_;
  int column_;
  int first_row_;
  int feature_;
  int features_;  // How many of the lane's four exist.
  float bias_[4];
  float undo_[4];
  float bounds_[2];  // For each pair of features, their factor of the least trusted result.
};

// This warp's share of a tile, as in TileWriter::Write. It is staged once `await` returns.
template <bool kInCluster, typename Await>
__device__ __forceinline__ void WriteTile(const SplitGemm& gemm, const WorkItem& item,
                                          const StagedTile& tile, int batch, int warps,
                                          Await await) {
  TileWriter<kInCluster, true> quick(gemm, item);
  await();
  if (IsInFours(gemm)) batch = quick.Write(tile, batch, warps);
  if (batch != kAllWritten) TileWriter<kInCluster, false>(gemm, item).Write(tile, batch, warps);
}

}  // namespace fuseserve::ops::product
