// Where a tensor-core kernel writes, and how wide its stores may be.
#pragma once

#include "cuda/pixels.h"
#include "cuda/sweep.h"

namespace daconv {

constexpr int kSlabPixels = 16;  // the rows of one warp's product

enum class Stores : std::uint8_t { kChannelVectors, kPixelPairs, kSingles };

struct Target {
  View view;
  Stores stores;
};

inline Target target_of(const Pass& pass) {
  const Sweep& sweep = pass.sweeps.front();
  const View& view = pass.target;
  const Extent extent{sweep.batch, pass.target_channels, sweep.y.target_size, sweep.x.target_size};
  if (has_runs(view, extent, pass.shape.dtype, vector_size(pass.shape.dtype))) {
    return {view, Stores::kChannelVectors};
  }
  const int area = extent.height * extent.width;
  const bool pairs =
      sweep.y.target_step == 1 && sweep.x.target_step == 1 && area % 2 == 0 && view.c == area;
  return {view, pairs ? Stores::kPixelPairs : Stores::kSingles};
}

}  // namespace daconv
