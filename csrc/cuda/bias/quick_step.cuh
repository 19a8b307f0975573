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

// Of quartered depths. Both rises are 0 where either is unknown.
struct QuickStep : Rises<float> {
  uint32_t is_nearer;  // every bit, or none

  DACONV_DEVICE QuickStep(float centre, float tap)
      : Rises(__saturatef(fabsf(tap - centre) * ptx::quick_reciprocal(fmaxf(tap, centre)))),
        is_nearer(__float_as_int(tap - centre) >> 31) {}
};

}  // namespace daconv
