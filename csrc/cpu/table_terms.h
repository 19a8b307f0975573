// What the tap table and its gradient share.
#pragma once

#include "cpu/threads.h"
#include "params.h"
#include "similarity_rules.h"

namespace daconv::cpu {

template <typename Real>
Real alpha_of(const SimilarityArgs& a) {
  return finite_alpha(a.alpha_tensor ? *static_cast<const Real*>(a.alpha_tensor)
                                     : static_cast<Real>(a.alpha));
}

inline int table_threads(const Geometry& g) {
  constexpr double kCostPerEntry = 40;
  return threads_for(kCostPerEntry * g.out_pixels() * g.taps());
}

}  // namespace daconv::cpu
