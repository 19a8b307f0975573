// One tap's features for the tensor cores, in as few instructions as will do: they bound the
// kernels of large windows.
#pragma once

#include "bias_rules.h"
#include "cuda/ptx/mma.cuh"

namespace daconv {

// Quartered, so that the reciprocal of the largest float is not flushed to 0. NaN where the depth
// is unknown, except that infinity stays, and makes its steps NaN.
DACONV_DEVICE float quartered_depth(float depth, float missing) {
  const float quarter = depth / 4;
  return (quarter >= FLT_MIN) & (depth != missing) ? quarter
                                                   : std::numeric_limits<float>::quiet_NaN();
}

struct QuickStep {
  float slow, quick;   // both 0 where either depth is unknown
  uint32_t is_nearer;  // every bit, or none
};

// Of quartered depths.
DACONV_DEVICE QuickStep quick_step(float centre, float tap) {
  const float gap = tap - centre;
  const Rises<float> rises(__saturatef(fabsf(gap) * ptx::quick_reciprocal(fmaxf(tap, centre))));
  return {rises.slow, rises.quick, static_cast<uint32_t>(__float_as_int(gap) >> 31)};
}

}  // namespace daconv
