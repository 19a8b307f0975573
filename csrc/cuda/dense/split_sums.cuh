// A layer with too few tiles to fill the GPU splits each tile's channels among several blocks.
// Every warp leaves its sums in memory, and whichever arrives last adds them all up in a fixed
// order.
#pragma once

#include "cuda/dense/plan.h"
#include "cuda/runtime/device.cuh"

namespace daconv {

// True for the warp that now holds the whole sums. `place` numbers the warps of all tiles.
template <int kCount>
DACONV_DEVICE bool join_splits(float (&sums)[kCount], const ConvParams& p, int place, int split) {
  constexpr int kVectors = kCount / 4;
  const int splits = p.by_splits.divisor();
  float4* const first =
      reinterpret_cast<float4*>(p.split_sums) + place * splits * kVectors * kWarp + lane_index();
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    first[(split * kVectors + i) * kWarp] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2],
                                             sums[4 * i + 3]};
  }
  __threadfence();
  __syncwarp();
  // The count wraps round to zero, ready for the next launch.
  const unsigned earlier =
      lane_index() == 0 ? atomicInc(p.filter.counters + 1 + place, splits - 1) : 0;
  if (once(earlier) != splits - 1) return false;
  __threadfence();

#pragma unroll
  for (float& sum : sums) sum = 0;
#pragma unroll 2
  for (int other = 0; other < splits; ++other) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const float4 part = __ldcg(first + (other * kVectors + i) * kWarp);
      sums[4 * i] += part.x;
      sums[4 * i + 1] += part.y;
      sums[4 * i + 2] += part.z;
      sums[4 * i + 3] += part.w;
    }
  }
  return true;
}

}  // namespace daconv
