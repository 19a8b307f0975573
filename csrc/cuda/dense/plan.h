// What the dense kernels are told, and the heuristics that work it out.
#pragma once

#include "cuda/dense/tensor_map.h"
#include "cuda/dense/tiles.h"
#include "cuda/layout/filter.h"
#include "cuda/layout/target.h"
#include "cuda/taps/tap_source.h"

namespace daconv {

// A strip is a run of source pixels in shared memory that serves up to kStripTaps adjacent taps of
// one kernel row. Image rows lie end to end in it, each followed by the `gap` further pixels that
// its last windows reach. Padding is stored as zeros. With one tap there is no gap, so any stride
// works.
struct Strip {
  int taps, gap;
  Walk walk;  // has the rows of the longest strip
  Divider by_pitch;
};

// sm90 reads through the map, and sm80 the pixels.
struct Source {
  TensorMap map;
  Pixels pixels;
};

Source strip_source(Family family, DType dtype, const Pixels& pixels, const Sweep& sweep,
                    const Strip& strip);

struct ConvParams {
  TensorMap target_map, filter_map;
  Source source;
  Sweep sweep;
  Strip strip;
  Filter filter;
  int tiles, strip_stages, strip_stage_bytes, filter_stages;
  int whole_pixel_tiles;  // the rest have half the pixels, which shortens the last wave
  Divider by_splits, by_column_tiles, by_phases;

  // For the convolution.
  TapSource taps;
  Target target;
  float* split_sums;
  int staging_bytes;     // 0 unless the result leaves through target_map
  bool watch_for_leaks;  // between groups: see repair_leaks

  // For the tap gradient, which has a slice for each column tile.
  Pixels grad_output;
  float* grad_taps;
  int64_t slice_size;
};

struct Tiling {
  int tile;  // an index into kTiles
  int splits;
};

Tiling choose_tiling(const Gpu& gpu, Family family, const Pass& pass, const Bundles& bundles,
                     FilterUse use);

// Whether TMA can take the filter's tiles straight from the weight.
bool reads_in_place(Family family, const Pass& pass);

// Leaves the pointers and the tap gradient's fields to the caller. The tap gradient has no
// `target`.
ConvParams plan_conv(const Gpu& gpu, const Tiling& tiling, DType dtype, const Sweep& sweep,
                     const Filter& filter, const Pixels& source, const Target& target);

Grid conv_grid(const Gpu& gpu, const Tile& tile, const ConvParams& params);

// A block's three warpgroups take a set of slabs: adjacent taps that share one strip or, with a
// strip of one tap, the next three pairs of tap and chunk with a strip each.
struct WeightGradParams {
  Source input, grad_output;
  Sweep sweep;
  Strip strip;
  const char* grad_panels;  // TF32's grad_output: (column tile, pixels of one row, columns, row)
  TapSource taps;
  ColumnTiles outputs;
  int columns;
  int chunks, row_sets;  // of one bundle; of one kernel row
  Divider by_sets, by_column_tiles;
  int step_pixels, steps, splits;
  int stages, stage_bytes;
  float* weight_slices;  // (split, output, tap, bundle's input)
  float* bias_slices;    // (split, set, output), or null

  [[nodiscard]] DACONV_HOST_DEVICE int strips() const { return strip.taps > 1 ? 1 : kStripTaps; }
};

// Fills in all but the pointers.
WeightGradParams plan_weight_grad(const Gpu& gpu, Family family, const ConvShape& shape);

}  // namespace daconv
