// Where the tensor-core kernels get a sweep's tap weights: from a table if there is one, and
// otherwise from depth. Either way a tap has one value to load, at an address that is the sum of a
// part for the position and a part for the tap.
#pragma once

#include "cuda/layout/sweep.h"
#include "cuda/taps/depth_map.h"

namespace daconv {

struct TapSource {
  struct Steps {
    int position;
    int64_t source;  // for the tap's own part of the source coordinate
    Interval valid;  // the source coordinates that have a value
  };

  const float* table = nullptr;
  DepthMap<float> depth;
  int64_t origin = 0, sample_step = 0, tap_step = 0;
  Steps y{}, x{};

  TapSource() = default;
  TapSource(const TapWeights& taps, const Sweep& sweep);
};

}  // namespace daconv
