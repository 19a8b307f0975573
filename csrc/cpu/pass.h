// The forward pass and the input gradient as one kind of job:
//   target[o][p] = bias[o] + sum over t and c of filter * table * source[c][tap(p, t)]
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "cpu/image.h"
#include "params.h"

namespace daconv::cpu {

// Along one axis, tap i of target position p reads the source at p * step + taps[i].offset.
struct Walk {
  struct Tap {
    int index;  // in the kernel
    int offset;
  };

  int targets, sources, step;
  std::vector<Tap> taps;  // offsets only rise, or only fall
};

Walk forward_walk(const Axis& axis);

struct Sweep {
  int batch;
  Walk y, x;

  int taps() const { return static_cast<int>(y.taps.size() * x.taps.size()); }
  const Walk::Tap& y_tap(int tap) const { return y.taps[tap / x.taps.size()]; }
  const Walk::Tap& x_tap(int tap) const { return x.taps[tap % x.taps.size()]; }
  int64_t pixels() const { return int64_t{batch} * y.targets * x.targets; }
};

// Reads depth: each axis has one more tap, for the pixel that the others are weighed against.
Sweep forward_depth_sweep(const Geometry& geometry);

struct Pass {
  Sweep sweep;
  int groups, inputs, outputs;  // channels of the source and of the target, in one group
  Image source, target;
  Image filter;  // group 0's (output, input, y tap, x tap) of the sweep; or absent
  int64_t filter_group;
  Image bias;
  Image table;  // of the first `table_channels` channels
  int64_t table_group;
  int table_channels;
  int kernel_width;
  bool table_at_source;         // the table's pixels are those of the source, not of the target
  int fine_rows, fine_columns;  // the table's, for each of the sweep's: see subpixels()

  // Where these are given, tap weights come from depth, and any table holds factors for them.
  const SimilarityArgs* similarity;
  Sweep depth_sweep;

  bool depthwise() const { return inputs == 1 && outputs == 1; }
  double multiply_adds() const;
  Image filter_of(int64_t group) const;
  Image table_of(int channel) const;

  // One pass without upsampling for each output pixel of a window. They share the target under
  // `table_at_source`, and otherwise the source.
  std::vector<Pass> subpixels() const;
};

Pass forward_pass(const ConvArgs& args);

// One pass for each phase of the stride. Between them they write every element of the gradient
// once.
void for_each_input_gradient_pass(const ConvGradArgs& args,
                                  const std::function<void(const Pass&)>& run);

}  // namespace daconv::cpu
