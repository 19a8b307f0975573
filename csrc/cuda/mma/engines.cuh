// All that sets the sm90 and sm80 families apart: how a tile of the right-hand matrix reaches
// shared memory, and how fragments are multiplied by it.
//
// Such a tile is one or more panels of kColumns rows, each row kRowBytes of the inner size. A
// transposed tile (16-bit only) has one row of 128 bytes for each inner index, and one panel for
// each 64 columns.
#pragma once

#include "cuda/mma/fragments.cuh"
#include "cuda/mma/shapes.h"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/copy.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace daconv {

// Spreads rows over the banks, as TMA does and wgmma expects.
template <int kRowBytes>
DACONV_DEVICE constexpr uint32_t swizzle(uint32_t offset) {
  return offset ^ (offset >> 3 & (kRowBytes - kVectorBytes));
}

DACONV_DEVICE uint32_t swizzle(uint32_t offset, int row_bytes) {
  return row_bytes == 128 ? swizzle<128>(offset) : swizzle<64>(offset);
}

struct Sm90 {
  static constexpr Family kFamily = Family::kSm90;
  static constexpr bool kCompiled = kCompilingSm90;
  static constexpr int kRowBytes = row_bytes(kFamily);
  static constexpr int kFetchThreads = kWarp;

  static DACONV_DEVICE bool fetches() { return uniform_warp_index() == kWarpgroup / kWarp - 1; }
  static DACONV_DEVICE bool leads() { return threadIdx.x == kWarpgroup - 1; }

  static DACONV_DEVICE void fetch(uint32_t to, const char* from, int bytes, uint32_t barrier) {
    if (!leads()) return;
    ptx::expect_bytes(barrier, bytes);
    ptx::copy_bulk(to, from, bytes, barrier);
  }
  static DACONV_DEVICE void fetch_filter_box(uint32_t to, const void* map, int inner, int span,
                                             int bytes, uint32_t barrier) {
    if (!leads()) return;
    ptx::expect_bytes(barrier, bytes);
    ptx::copy_filter_box(to, map, inner, span, barrier);
  }
  static DACONV_DEVICE void end_fetch(uint32_t barrier) { ptx::arrive(barrier); }

  // The same after ordinary stores as well.
  static DACONV_DEVICE void end_stage(uint32_t barrier) { ptx::arrive(barrier); }

  // Between setting up the barriers and the first copy.
  static DACONV_DEVICE void prepare(const void* map) {
    if (leads()) ptx::prefetch_map(map);
    ptx::fence_async_proxy();
  }

  template <int kRegisters>
  static DACONV_DEVICE void become_producer() {
    ptx::lower_registers<kRegisters>();
  }
  template <int kRegisters>
  static DACONV_DEVICE void become_consumer() {
    ptx::raise_registers<kRegisters>();
  }

  // Starts sums += a * tile, from the tile's step `first_step` on. `a` stays in use until a wait.
  // `panel_bytes` is given only for a transposed tile. Without kAdds the sums are overwritten.
  template <typename T, bool kTransposed = false, bool kAdds = true, int kSlabs, int kCount,
            int kSteps>
  static DACONV_DEVICE void multiply(float (&sums)[kSlabs][kCount], Fragment (&a)[kSlabs][kSteps],
                                     uint32_t tile, int first_step = 0,
                                     int panel_bytes = kVectorBytes) {
    const uint64_t first = ptx::matrix_descriptor(tile, panel_bytes);
#pragma unroll
    for (int i = 0; i < kSlabs * kSteps; ++i) ptx::pin(a[i / kSteps][i % kSteps]);
    ptx::begin_wgmma();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int inner = (first_step + step) * kStepBytes;
      const int offset = kTransposed
                             ? inner / 2 * kPanelRowBytes
                             : inner / kRowBytes * 2 * kCount * kRowBytes + inner % kRowBytes;
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        const uint64_t b = first + offset / kVectorBytes;
        if (kAdds || step > 0) {
          ptx::wgmma<T, kTransposed, 1>(sums[slab], a[slab][step], b);
        } else {
          ptx::wgmma<T, kTransposed, 0>(sums[slab], a[slab][step], b);
        }
      }
    }
    ptx::commit_wgmma();
  }

  static DACONV_DEVICE void wait_for_all_but_last() { ptx::wait_for_wgmma<1>(); }

  // Before the first product into `sums`, and before they are read.
  template <int kSlabs, int kCount>
  static DACONV_DEVICE void settle(float (&sums)[kSlabs][kCount]) {
    ptx::wait_for_wgmma<0>();
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) ptx::pin(sums[slab]);
  }
};

struct Sm80 {
  static constexpr Family kFamily = Family::kSm80;
  static constexpr bool kCompiled = kCompilingSm80;
  static constexpr int kRowBytes = row_bytes(kFamily);
  static constexpr int kFetchThreads = kWarpgroup;

  static DACONV_DEVICE bool fetches() { return true; }

  static DACONV_DEVICE void fetch(uint32_t to, const char* from, int bytes, uint32_t /*barrier*/) {
#pragma unroll 4
    for (int done = 0; done < bytes; done += kWarpgroup * kVectorBytes) {
      const int offset = done + threadIdx.x * kVectorBytes;
      ptx::copy_vector(to + offset, from + offset);
    }
  }
  static DACONV_DEVICE void end_fetch(uint32_t barrier) { ptx::arrive_after_copies(barrier); }
  static DACONV_DEVICE void end_stage(uint32_t barrier) {
    ptx::arrive_after_copies_and_stores(barrier);
  }

  // Its products are done when they return.
  static DACONV_DEVICE void wait_for_all_but_last() {}
  template <typename Sums>
  static DACONV_DEVICE void settle(Sums& /*sums*/) {}

  static DACONV_DEVICE void prepare(const void* /*map*/) {}
  template <int kRegisters>
  static DACONV_DEVICE void become_producer() {}
  template <int kRegisters>
  static DACONV_DEVICE void become_consumer() {}

  template <typename T, bool kTransposed = false, bool kAdds = true, int kSlabs, int kCount,
            int kSteps>
  static DACONV_DEVICE void multiply(float (&sums)[kSlabs][kCount], Fragment (&a)[kSlabs][kSteps],
                                     uint32_t tile, int first_step = 0, int panel_bytes = 0) {
    constexpr int kColumns = 2 * kCount;
    constexpr int kPairColumns = 16;  // one ldmatrix feeds two products
#pragma unroll
    for (int i = 0; i < kSlabs * kCount; ++i) {
      if (!kAdds) sums[i / kCount][i % kCount] = 0;
    }
    const int lane = lane_index();
    const uint32_t own = kTransposed
                             ? lane % 16 * kPanelRowBytes + lane / 16 * kVectorBytes
                             : (lane % 8 + lane / 16 * 8) * kRowBytes + lane / 8 % 2 * kVectorBytes;
    const uint32_t start = tile + swizzle<(kTransposed ? kPanelRowBytes : kRowBytes)>(own);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int column = 0; column < kColumns; column += kPairColumns) {
        const int inner = (first_step + step) * kStepBytes;
        uint32_t b[4];
        if constexpr (kTransposed) {
          ptx::load_transposed_matrices(b, (start ^ column % kPanelColumns * 2) +
                                               column / kPanelColumns * panel_bytes +
                                               inner / 2 * kPanelRowBytes);
        } else {
          ptx::load_matrices(
              b, (start ^ inner % kRowBytes) + (inner / kRowBytes * kColumns + column) * kRowBytes);
        }
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          ptx::mma<T>(sums[slab] + column / 2, a[slab][step], b[0], b[1]);
          ptx::mma<T>(sums[slab] + column / 2 + 4, a[slab][step], b[2], b[3]);
        }
      }
    }
  }
};

// Dynamic shared memory, aligned for swizzled tiles.
DACONV_DEVICE uint32_t tile_memory() {
  extern __shared__ __align__(kTileAlignment) char tile_bytes[];
  return once(ptx::shared_address(tile_bytes));
}

}  // namespace daconv
