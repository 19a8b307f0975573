// Pooling and per-pixel filters as banded matrix products, for groups of many 16-bit channels.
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
constexpr int kMostBandWarps = 16;

// The rows of targets that a warp takes.
constexpr int kBandRows = 4;
constexpr int kBandDotRows = 2;

struct BandAxis {
  Axis axis;
  bool backward;  // targets are the input's pixels, and sources the output's
  Divider by_upsample, by_stride, by_dilation;
  int alignment;  // of a tile's first source
  int tile;       // targets in each
  Divider by_tiles;

  // Those that can reach `target`.
  [[nodiscard]] DACONV_HOST_DEVICE int first_source(int target) const {
    if (!backward) return axis.tap(by_upsample.quotient(target), 0);
    const int beyond = target - axis.tap(0, axis.kernel - 1);
    return beyond > 0 ? by_stride.quotient(beyond + axis.stride - 1) * by_upsample.divisor() : 0;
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
                 axis.tap(by_upsample.quotient(backward ? source : target), 0);
    return offset >= 0 && by_dilation.peel(offset) == 0 && offset < axis.kernel ? offset : -1;
  }
};

// A tensor whose channels come in groups. A table's channels are its taps.
struct Grouped {
  View view;
  int64_t group_step;
  int channels, height, width;
  int element_bytes;
};

// A part of such a tensor in shared memory: in planes, or pixel after pixel where the tensor lies
// so.
struct Box {
  struct Side {
    int size;        // of the box
    int limit;       // of the tensor
    int pitch;       // in shared memory, in bytes
    int64_t stride;  // in the tensor, in bytes
  };

  char* data;
  int64_t sample_stride, group_stride;
  bool planar;
  Side outer, middle, inner;
  int piece;   // elements that are copied at once
  int pieces;  // in one layer of `outer`
  Divider by_inner_pieces, by_middle;
  int channel_pitch, row_pitch, column_pitch;
  int first_byte, end_byte;  // in shared memory
};

struct BandPlan {
  BandAxis y, x;
  Box source, table;
  Box target;  // for the tap gradient it is grad_output
  int steps;   // products that a row of a warp's band takes
  int source_rows;
  int chunk, split_chunks;  // channels in the boxes, and chunks for each block
  int group_channels;
  Divider by_splits, by_groups, by_warp_columns;
  int links_byte;  // in shared memory
  Grid grid;

  // Where a warp's band starts in the source box. ldmatrix needs a whole vector of a plane.
  [[nodiscard]] DACONV_HOST_DEVICE int band_start(int origin, int first_target) const {
    return (x.first_source(first_target) - origin) & -kBandColumns;
  }
};

// Nothing where not even the smallest tile fits.
std::optional<BandPlan> plan_band_convolve(const Gpu& gpu, const Pass& pass);
std::optional<BandPlan> plan_band_tap_grad(const Gpu& gpu, const ConvGradArgs& args);

}  // namespace daconv
