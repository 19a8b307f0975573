// What it costs to take an input gradient phase by phase, where each input pixel tries every tap of
// its phase of the stride. Past limits of their own, the back ends go by the windows instead.
#pragma once

#include <algorithm>

#include "params.h"

namespace daconv {

struct PhaseCost {
  int64_t phases;
  double tries;  // for each tap that meets a window: many, if the kernel nearly fills the image

  explicit PhaseCost(const Geometry& g)
      : phases(int64_t{std::min(g.y.stride, g.y.in)} * std::min(g.x.stride, g.x.in)),
        tries(1.0 * ceil_div(g.y.in, g.y.stride) * ceil_div(g.x.in, g.x.stride) / g.out_area()) {}
};

}  // namespace daconv
