// The loop of the depth bias's features, in plain C++ for the compiler to vectorise.
#pragma once

#include "cpu/simd/kernels.h"

namespace daconv::cpu {

// Joined into one loop, the steps' comparisons would become branches.
template <typename V>
void features(const TapFeatures<typename V::Real>& args) {
  using Real = typename V::Real;
  constexpr int64_t kLanes = V::kLanes, kCount = 4 * kLanes;
  const TapFeatures<Real> a = args;
  for (int64_t first = 0; first < a.lanes; first += kCount) {
    alignas(64) Real centres[kCount], taps[kCount], slow[kCount], quick[kCount];
    const int64_t count = std::min(round_up(a.lanes - first, +kLanes), +kCount);
    for (int64_t i = 0; i < count; ++i)
      centres[i] = positive_or_nan(a.centres[first + i], a.missing);
    for (int64_t i = 0; i < count; ++i) taps[i] = positive_or_nan(a.taps[first + i], a.missing);
    for (int64_t i = 0; i < count; ++i) {
      const Rises<Real> rises(centres[i], taps[i]);
      slow[i] = rises.slow;
      quick[i] = rises.quick;
    }
    DACONV_UNROLL for (int b = 0; b < kFeatures; ++b) {
      Real* const to = a.result + b * a.result_row + first;
      for (int64_t i = 0; i < count; ++i)
        to[i] = feature(b, centres[i], taps[i], slow[i], quick[i]);
    }
  }
}

}  // namespace daconv::cpu
