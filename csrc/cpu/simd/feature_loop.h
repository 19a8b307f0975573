// The loop of the depth bias's features, in plain C++ for the compiler to vectorise.
#pragma once

#include "cpu/simd/kernels.h"

namespace daconv::cpu {

template <typename V>
void features(const TapFeatures<typename V::Real>& args) {
  using Real = typename V::Real;
  constexpr int64_t kLanes = V::kLanes;
  const TapFeatures<Real> a = args;
  for (int64_t lane = 0; lane < a.lanes; lane += kLanes) {
    alignas(64) Real centres[kLanes], taps[kLanes], values[kFeatures][kLanes];
    V::load(a.centres + lane).store(centres);
    V::load(a.taps + lane).store(taps);
    // Apart, since their comparisons would otherwise become branches.
    for (Real& centre : centres) centre = positive_or_nan(centre, a.missing);
    for (Real& tap : taps) tap = positive_or_nan(tap, a.missing);
    for (int64_t i = 0; i < kLanes; ++i) {
      const Features<Real> own(centres[i], taps[i]);
      DACONV_UNROLL for (int b = 0; b < kFeatures; ++b) values[b][i] = own.at[b];
    }
    for (int b = 0; b < kFeatures; ++b)
      V::load(values[b]).store(a.result + b * a.result_row + lane);
  }
}

}  // namespace daconv::cpu
