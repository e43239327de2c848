// The wgmma kernel's main loop: two warpgroups split A in registers and multiply it with B.

#pragma once

#include "ops/product/rings.cuh"

namespace fuseserve::ops::product {

// The warpgroups take turns on the tensor cores, so one adds its products and splits its next block
// while the other multiplies.
//
// Shared-memory loads and shuffles wait in one queue with the products. A warpgroup that used them
// out of turn would stall behind the other's products, so it reads its next block in its turn.
class Multiplier {
 public:
  // `group` is the warpgroup's number, which the compiler must know to be the same across a warp.
  __device__ Multiplier(Shared& shared, const ArenaLayout& layout, int group)
      : shared_(shared), layout_(layout), group_(group) {
    // Volatile, or the compiler would ask for the thread's number again in the loop, through that
    // queue.
    uint32_t thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    const int row = RowOfA(thread) % kBoxRows;
    place_in_a_ = row * kSwizzleBytes + (thread % 4 ^ row % kGroupRows) * 16;
    asm volatile("" : "+r"(place_in_a_));
    PassTurn(group_ == 1);
  }

  // Takes the turn that the other warpgroup passed last, which leaves the barrier at rest.
  __device__ void Finish() { AwaitTurn(group_ == 0); }

  // Multiplies the block's tiles, as one run of K blocks. `tiles` has these:
  //   Blocks()              How many K blocks the present tile has.
  //   IsLast()              Whether no tile follows it.
  //   Stage(sums, scales, corner)
  //                         Takes the tile's result, and goes on to the next.
  template <int kTileB, typename Tiles>
  __device__ void Multiply(Tiles& tiles) {
    Floats<kTileB / 2> total{};
    Floats<kTileB / 2> sums{};
    SplitBlock block;
    bool needs_scales = true;
    int used_b = -1;
    int left = tiles.Blocks();
    RingOfA().full[a_.stage].wait(a_.phase);
#pragma unroll 1
    while (true) {
      if (needs_scales) {
        ReadA();
        rows_.Rescale(rows_.Measure());
        block = rows_.Split();
        Release(RingOfA().empty[a_.stage], IsKnown(rows_.scales.Undo(0) + rows_.scales.Undo(1)));
        shared_.b_ring.full[b_.stage].wait(b_.phase);
      }
      Pin(block);
      a_.Advance(layout_.a_stages);
      const bool ends_tile = --left == 0;
      const bool ends_all = ends_tile && tiles.IsLast();
      if (!ends_all) RingOfA().full[a_.stage].wait(a_.phase);

      AwaitTurn(true);
      StartProducts(block, shared_.arena, b_.stage * kTileB * kSplitRowBytes, sums, [&](int done) {
        if (done == 2) {
          ReadA();  // After the last block this reads whatever the stage holds, for nothing.
          Release(shared_.b_ring.empty[used_b], used_b >= 0);
        }
        if (done == kProducts) PassTurn(!ends_tile || ends_all);
      });
      used_b = b_.stage;
      b_.Advance(layout_.b_stages);

      const RowScales scales = rows_.scales;
      if (ends_tile) {
        if (ends_all) break;
        const QuadLargest largest = rows_.Measure();
        // Always true. It keeps the turn until the shuffles are ready to go.
        PassTurn(__any_sync(kAllLanes, BitCast<int>(largest.of[0]) != -1));
        rows_.scales = {};
        rows_.Rescale(largest);
      }
      AddProducts(sums, scales, total);
      block = rows_.Split();
      Pin(block);
      needs_scales = Overflowed(block);
      // An arrival can overtake the warp's own loads, and the copy engine would then overwrite what
      // they have yet to read. So both releases of A depend on all of them. test_machine_code.py
      // checks the order, and the loader adds the proxy fence.
      Release(RingOfA().empty[a_.stage], !needs_scales);
      shared_.b_ring.full[b_.stage].wait(b_.phase);
      if (ends_tile) {
        tiles.Stage(total, scales, OwnCorner());
        total = {};
        left = tiles.Blocks();
      }
    }
    AddProducts(sums, rows_.scales, total);
    tiles.Stage(total, rows_.scales, OwnCorner());
  }

 private:
  __device__ Ring& RingOfA() const { return shared_.a_rings[group_]; }

  // True of any sum. What depends on it cannot be moved before the sum's terms are there.
  __device__ static bool IsKnown(float sum) { return __float_as_int(sum) != -1; }

  // From a register, since the thread's number comes through that queue.
  __device__ Corner OwnCorner() const {
    const int row = place_in_a_ / kSwizzleBytes;
    return {group_ * kBoxRows + row, static_cast<int>((place_in_a_ / 16 ^ row) % 4 * 2)};
  }

  // These use predicates, since a branch among the products would serialise them.
  __device__ void AwaitTurn(bool wanted) const {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p bar.sync %0, %1; }" ::"r"(1 + group_),
                 "n"(kMathThreads), "r"(int{wanted})
                 : "memory");
  }
  __device__ void PassTurn(bool wanted) const {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p bar.arrive %0, %1; }" ::"r"(2 - group_),
                 "n"(kMathThreads), "r"(int{wanted})
                 : "memory");
  }
  __device__ static void Release(cutlass::arch::ClusterBarrier& empty, bool wanted) {
    asm volatile(
        "{ .reg .pred one, p; elect.sync _|one, -1; setp.ne.and.b32 p, %1, 0, one;"
        "@p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(cute::cast_smem_ptr_to_uint(&empty)),
        "r"(int{wanted})
        : "memory");
  }

  __device__ void ReadA() {
    const uint32_t first = cute::cast_smem_ptr_to_uint(shared_.arena) +
                           layout_.StageOfA(group_, a_.stage) + place_in_a_;
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const int a = i / kSteps;
      const int step = i % kSteps;
      // The row is even, so the swizzle of the next one differs in its lowest bit.
      const uint32_t from =
          (first ^ (a * 16 + step % 2 * 64)) + a * kSwizzleBytes + step / 2 * kBoxBytes;
      float4& to = rows_.raw[a][step];
      asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(to.x), "=f"(to.y), "=f"(to.z), "=f"(to.w)
                   : "r"(from)
                   : "memory");
    }
  }

  Shared& shared_;
  const ArenaLayout& layout_;
  const int group_;
  uint32_t place_in_a_;
  Cursor a_;
  Cursor b_;
  RowsOfA rows_;
};

}  // namespace fuseserve::ops::product
