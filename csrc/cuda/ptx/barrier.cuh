// mbarrier instructions. A barrier is its address in shared memory.
#pragma once

#include "cuda/runtime/device.cuh"

namespace daconv::ptx {

constexpr int kBarrierBytes = 8;

DACONV_DEVICE void init_barrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DACONV_DEVICE void arrive(uint32_t barrier) {
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier)
               : "memory");
}

// Never a branch.
DACONV_DEVICE void arrive_unless_null(uint32_t barrier) {
  asm volatile(
      "{ .reg .b64 state; .reg .pred yes; setp.ne.u32 yes, %0, 0;\n"
      "@yes mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier)
      : "memory");
}

// Arrives once this thread's earlier cp.async copies have landed.
DACONV_DEVICE void arrive_after_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

// The same, and for this thread's ordinary stores too.
DACONV_DEVICE void arrive_after_copies_and_stores(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(barrier) : "memory");
  arrive(barrier);
}

DACONV_DEVICE void expect_bytes(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

DACONV_DEVICE void wait(uint32_t barrier, int parity) {
  if constexpr (kCompilingSm90) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.test_wait.parity.shared.b64 done, [%0], %1;\n"
        "@!done nanosleep.u32 20;\n"
        "@!done bra again; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }
}

// Orders ordinary shared-memory accesses before those of wgmma and bulk copies.
DACONV_DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace daconv::ptx
