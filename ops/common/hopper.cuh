// Instructions that came with sm_90.

#pragma once

#include <cuda/ptx>

#include "ops/common/mma.cuh"

namespace fuseserve::ops {

// Where block `rank` of the cluster has what this block has at `own`, in shared memory.
__device__ __forceinline__ uint32_t InBlock(const void* own, int rank) {
  uint32_t address = SharedAddress(own);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// Stores to block `rank`'s copy of `place`, and counts the bytes on its copy of `barrier`. Unlike a
// cluster barrier, that takes only one trip.
__device__ __forceinline__ void SendToBlock(int rank, const float4* place, const void* barrier,
                                            float4 value) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, "
      "[%1];" ::"r"(InBlock(place, rank)),
      "r"(InBlock(barrier, rank)), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
      : "memory");
}

// Returns once all that `barrier` expects has been sent to it.
__device__ __forceinline__ void AwaitSent(void* barrier) {
  namespace ptx = cuda::ptx;
  while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster,
                                        static_cast<uint64_t*>(barrier), 0)) {
  }
}

// Takes and gives the bits of a float.
__device__ __forceinline__ uint32_t RoundToTf32(uint32_t bits) {
  asm("cvt.rn.tf32.f32 %0, %0;" : "+r"(bits));
  return bits;
}

// The address and the size are multiples of kPackBytes.
__device__ __forceinline__ void PrefetchToL2(const void* from, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

}  // namespace fuseserve::ops
