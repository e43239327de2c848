// The instructions of a kernel that multiplies by mma.sync, for sm_80 and later.

#pragma once

#include "ops/common/pack.cuh"

namespace fuseserve::ops {

__device__ __forceinline__ uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts to copy a pack to shared memory. Unless it is `inside`, zeros arrive and nothing is read.
__device__ __forceinline__ void CopyPack(uint32_t to, const void* from, bool inside) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(inside ? kPackBytes : 0)
               : "memory");
}

// Closes a group of this thread's copies.
__device__ __forceinline__ void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's groups but the last kLater.
template <int kLater>
__device__ __forceinline__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLater) : "memory");
}

// Four matrices of eight packs each. Lane 8 m + r gives the address of row r of matrix m.
template <bool kTransposed = false>
__device__ __forceinline__ void LoadMatrices(uint32_t row, uint32_t* to) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
  }
}

// Adds 16 rows of A times 8 rows of B, two packs long, to four sums. A float is read as TF32, by
// dropping its last 13 bits.
template <typename T>
__device__ __forceinline__ void Mma(const uint32_t* a, const uint32_t* b, float* sums) {
#define FUSESERVE_MMA(form)                                                           \
  asm volatile("mma.sync.aligned." form                                               \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kIsFloat<T>) {
    FUSESERVE_MMA("m16n8k8.row.col.f32.tf32.tf32");
  } else if constexpr (std::is_same_v<T, __half>) {
    FUSESERVE_MMA("m16n8k16.row.col.f32.f16.f16");
  } else {
    FUSESERVE_MMA("m16n8k16.row.col.f32.bf16.bf16");
  }
#undef FUSESERVE_MMA
}

}  // namespace fuseserve::ops
