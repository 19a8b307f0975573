// Where a tensor-core kernel writes, and how wide its stores may be.
#pragma once

#include "cuda/layout/pixels.h"
#include "cuda/layout/sweep.h"

namespace daconv {

enum class Stores : std::uint8_t { kChannelVectors, kPixelPairs, kSingles };

struct Target {
  View view;
  Stores stores;
  bool in_order;  // whether positions are the target's own pixels, one after another
  Divider by_area;
};

// Slabs start anew after each run of `run_pixels`: an image, or in a stem a row.
inline Target target_of(const Pass& pass, int run_pixels) {
  const Sweep& sweep = pass.sweeps.front();
  const View& view = pass.target;
  const Extent extent{sweep.batch, pass.target_channels, sweep.y.target_size, sweep.x.target_size};
  const int area = extent.height * extent.width;
  const bool in_order = sweep.y.target_step == 1 && sweep.x.target_step == 1;
  Stores stores =
      in_order && run_pixels % 2 == 0 && view.c == area ? Stores::kPixelPairs : Stores::kSingles;
  if (has_runs(view, extent, pass.shape.dtype, vector_size(pass.shape.dtype))) {
    stores = Stores::kChannelVectors;
  }
  return {view, stores, in_order, Divider(area)};
}

}  // namespace daconv
