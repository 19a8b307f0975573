// Along one axis, the source positions that a tile's taps read.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/pass.h"

namespace daconv::cpu {

// `count` positions of the source, a step apart from `source` on, kept side by side from `slot` on.
struct Strip {
  int64_t source;
  int slot, count;

  // The part that lies inside the image. It may be empty.
  Strip clipped(const Walk& walk) const;
};

// Taps share a strip where their positions overlap, so there are never more slots than taps times
// targets, whatever the stride and dilation. A tap's slots for consecutive targets are consecutive.
struct Strips {
  Strips(const Walk& walk, int targets);

  std::vector<Strip> strips;  // for a tile that starts at target 0
  std::vector<int> tap_slots;
  int slots = 0;
};

}  // namespace daconv::cpu
