// On sm90 a channels-last result leaves through shared memory and TMA, so that the warp can start
// its next tile at once. A box is one slab of pixels by 128 bytes of channels.
#pragma once

#include "cuda/dense/plan.h"
#include "cuda/mma/engines.cuh"

namespace daconv {

// `boxes` is the warp's own memory.
template <typename T, int kBoxes, int kSlabs, int kCount>
DACONV_DEVICE void store_staged(const float (&sums)[kSlabs][kCount], const TensorMap& target,
                                uint32_t boxes, int first_pixel, int first_channel) {
  constexpr int kSize = kPerVector<T>;
  constexpr int kBoxChannels = kPanelRowBytes / sizeof(T);
  constexpr int kSlabBoxes = 2 * kCount / kBoxChannels;
  static_assert(kSlabs * kSlabBoxes % kBoxes == 0, "each tile has to start at the first box");
  // The fence is slow, so all of the warp's boxes share one.
#pragma unroll
  for (int first = 0; first < kSlabs * kSlabBoxes; first += kBoxes) {
    ptx::wait_for_box_reads();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4 * kBoxes; ++i) {
      const int index = first + i / 4;
      const int row = i % 2;
      const int half = i / 2 % 2;
      float values[kSize];
#pragma unroll
      for (int j = 0; j < kSize; ++j) {
        values[j] = sums[index / kSlabBoxes][sum_index<T>(index % kSlabBoxes * 2 + half, j, row)];
      }
      const int offset =
          own_pixel(row) * kPanelRowBytes + (half * kQuad + quad_lane()) * kVectorBytes;
      ptx::store_vector(boxes + i / 4 * kBoxBytes + swizzle<kPanelRowBytes>(offset),
                        narrow_vector<T>(values).at);
    }
    ptx::fence_async_proxy();
    __syncwarp();
    if (lane_index() > 0) continue;
#pragma unroll
    for (int index = first; index < first + kBoxes; ++index) {
      ptx::store_box(&target, first_channel + index % kSlabBoxes * kBoxChannels,
                     first_pixel + index / kSlabBoxes * kSlabPixels,
                     boxes + (index - first) * kBoxBytes);
    }
    ptx::commit_boxes();
  }
}

}  // namespace daconv
