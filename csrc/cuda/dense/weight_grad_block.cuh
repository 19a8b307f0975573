// What the weight gradient's producer and consumers share: their block's part of the job, and the
// layout of a stage, which is (grad_output tile, strips, tap weights, each pixel's strip row).
#pragma once

#include "cuda/dense/plan.h"
#include "cuda/dense/ring.cuh"
#include "cuda/mma/engines.cuh"

namespace daconv {

// One tap and kGradInputs input channels.
struct Slab {
  int row, column, first_input;
  bool exists;
};

DACONV_DEVICE Slab slab_of(const WeightGradParams& p, int set, int index) {
  const int width = p.sweep.kernel_width;
  const int height = p.sweep.y.phase[0].taps;
  if (p.strip.taps > 1) {
    const int column = set % p.row_sets * kStripTaps + index;
    const int line = set / p.row_sets;
    return {line % height, column, line / height * kGradInputs, column < width};
  }
  const int slab = set * kStripTaps + index;
  const int tap = slab / p.chunks;
  return {tap / width, tap % width, slab % p.chunks * kGradInputs, tap < p.sweep.taps};
}

template <typename T, int kColumns>
struct WeightGradBlock {
  static constexpr bool kTf32 = sizeof(T) == 4;
  static constexpr int kBytes = sizeof(T);
  static constexpr int kUnit = kUnitBytes / kBytes;  // pixels
  static constexpr int kStep = kStepBytes / kBytes;
  static constexpr int kRowChannels = kPanelRowBytes / kBytes;
  static constexpr int kParts = kGradInputs / kRowChannels;  // side by side, of one strip

  const WeightGradParams& p;
  Ring ring;
  int split, set, column_tile;
  ColumnTiles::Channels channels;

  DACONV_DEVICE explicit WeightGradBlock(const WeightGradParams& params)
      : p(params),
        ring(tile_memory(), p.stage_bytes, p.stages, tile_memory() + p.stages * p.stage_bytes),
        split(blockIdx.x) {
    set = p.by_sets.peel(split);
    column_tile = p.by_column_tiles.peel(split);
    channels = p.outputs.channels(column_tile, kColumns);
  }

  // A stage's parts.
  DACONV_DEVICE int grad_bytes() const { return p.step_pixels * kColumns * kBytes; }
  DACONV_DEVICE int panel_bytes() const { return p.step_pixels * kPanelRowBytes; }
  DACONV_DEVICE uint32_t strip(int index, int part = 0) const {
    return ring.data() + grad_bytes() +
           (index * kParts + part) * p.strip.walk.rows * kPanelRowBytes;
  }
  DACONV_DEVICE uint32_t tap_weights(int slab) const {
    return strip(p.strips()) + slab * p.step_pixels * kBytes;
  }
  DACONV_DEVICE uint32_t strip_rows() const { return tap_weights(kStripTaps); }

  // To spare shared memory's bandwidth, a tap weight is stored as T and a strip row as a byte, each
  // in an order that lets a lane load all of its own at once.
  static DACONV_DEVICE int row_slot(int pixel) {
    constexpr int kLanes = kTf32 ? kQuad : kStep;  // that read different rows
    return pixel / kUnit * kUnit + pixel % kLanes * (kUnit / kLanes) + pixel % kUnit / kLanes;
  }
};

}  // namespace daconv
