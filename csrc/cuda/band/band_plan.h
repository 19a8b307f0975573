// Pooling and per-pixel filters as banded matrix products, for groups of many channels.
//
// A kernel row links a row of targets to a row of sources. For 8 adjacent targets its taps are a
// band in a matrix of (sources, targets), which all the group's channels share. A block keeps a
// tile of targets, its sources and its part of the table in shared memory, as boxes.
#pragma once

#include <optional>

#include "cuda/layout/sweep.h"
#include "cuda/runtime/context.h"

namespace daconv {

constexpr int kBandColumns = 8;    // a warp's targets in each row
constexpr int kBandSources = 16;   // for one product
constexpr int kBandChannels = 16;  // likewise

// In a block, given the products that its chunk of channels takes. More products need more
// registers.
DACONV_HOST_DEVICE constexpr int most_band_warps(int products) {
  return products == 1 ? 14 : products == 2 ? 12 : 16;
}
DACONV_HOST_DEVICE constexpr int fewest_band_blocks(int products) { return products <= 2 ? 2 : 1; }
constexpr int kMostBandDotWarps = 16;
constexpr int kBandWarpThreads = 32;

// Whether a convolution can use the tensor cores. Only bfloat16 has the range for a float32 table.
DACONV_HOST_DEVICE constexpr bool multiplies_band(bool is_bfloat16, bool narrow_table) {
  return is_bfloat16 || narrow_table;
}

// The rows of targets that a warp takes.
constexpr int kBandRows = 4;
constexpr int kBandDotRows = 2;

// Of a box, and of a window's reach. It keeps all sizes within an int.
constexpr int kLongestBandSide = 512;

// For values down to a reach below 0.
DACONV_HOST_DEVICE int floor_of(const Divider& divider, int value) {
  constexpr int kLift = 2 * kLongestBandSide;
  return divider.quotient(value + kLift * divider.divisor()) - kLift;
}

struct BandAxis {
  Axis axis;
  bool backward;  // targets are the input's pixels, and sources the output's
  Divider by_upsample, by_stride, by_dilation;
  int alignment;  // of a tile's first source
  int tile;       // targets in each
  Divider by_tiles;

  // The sources that can reach `target`. They may lie outside the image.
  [[nodiscard]] DACONV_HOST_DEVICE int first_source(int target) const {
    if (!backward) return axis.tap(by_upsample.quotient(target), 0);
    return floor_of(by_stride, target - axis.tap(0, axis.kernel - 1) + axis.stride - 1) *
           by_upsample.divisor();
  }
  [[nodiscard]] DACONV_HOST_DEVICE int end_source(int target) const {
    if (!backward) return axis.tap(by_upsample.quotient(target), axis.kernel - 1) + 1;
    return (by_stride.quotient(target + axis.pad_before) + 1) * by_upsample.divisor();
  }
  [[nodiscard]] DACONV_HOST_DEVICE int origin(int first_target) const {
    return first_source(first_target) & -alignment;
  }

  // The tap that links them, or -1.
  [[nodiscard]] DACONV_HOST_DEVICE int tap(int target, int source) const {
    int offset = (backward ? target : source) -
                 axis.tap(floor_of(by_upsample, backward ? source : target), 0);
    return offset >= 0 && by_dilation.peel(offset) == 0 && offset < axis.kernel ? offset : -1;
  }
};

// A tensor whose channels come in groups. A table's channels are its taps.
struct Grouped {
  View view;
  int64_t group_step;
  int channels, height, width;
  int element_bytes;

  [[nodiscard]] bool is_planar() const { return view.c != 1 || view.x == 1; }
};

// A part of such a tensor in shared memory: in planes, or pixel after pixel where the tensor lies
// so.
struct Box {
  struct Side {
    int size;    // of the box
    int limit;   // of the tensor
    int pitch;   // in shared memory, in bytes
    int stride;  // in the tensor, in bytes
  };

  char* data;
  int64_t sample_stride, group_stride;
  bool planar;
  Side outer, middle, inner;
  int piece;   // elements that are copied at once
  int stacks;  // each is a piece in every `layer_step`th layer of `outer`
  int layer_step;
  Divider by_inner_pieces, by_middle;
  int channel_pitch, row_pitch, column_pitch;
  int channel_stride, row_stride, column_stride;
  int first_byte, end_byte;  // in shared memory
};

struct BandPlan {
  BandAxis y, x;
  Box source, table;
  Box target;  // for the tap gradient it is grad_output
  int steps;   // products that a row of a warp's band takes
  int source_rows;
  int chunk;               // channels in the boxes
  int parts, block_parts;  // a part is one chunk of one group of one sample
  int group_channels;
  Divider by_chunks, by_groups, by_warp_columns;
  int links_byte;  // in shared memory
  Grid grid;

  // Where a warp's band starts in the source box. ldmatrix needs a whole vector of a plane.
  [[nodiscard]] DACONV_HOST_DEVICE int band_start(int origin, int first_target) const {
    return (x.first_source(first_target) - origin) & -kBandColumns;
  }
};

struct BandJob {
  ConvShape shape;
  bool backward, dots;
  Grouped source, table, target;
};

struct BandTiling {
  int down, across;  // warps
  int chunk;
};

// With a block for each tile of each group, or nothing where the boxes do not fit.
std::optional<BandPlan> lay_band_out(const Gpu& gpu, const BandJob& job, const BandTiling& tiling);

// Nothing where no tile fits or, unless the family is forced, where the stencil is quicker.
std::optional<BandPlan> plan_band_convolve(const Gpu& gpu, const Pass& pass);
std::optional<BandPlan> plan_band_tap_grad(const Gpu& gpu, const ConvGradArgs& args);

}  // namespace daconv
