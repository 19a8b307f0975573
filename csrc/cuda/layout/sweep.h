// One description of the forward pass and of the input gradient, so that one kernel serves both:
//
//   target[position] = sum over taps of filter[tap] * table[tap] * source[position, tap]
//
// For the input gradient the source is grad_output, the taps run backwards and the table is read
// at the source. With a stride, input pixels fall into phases, each reached by its own taps.
#pragma once

#include <vector>

#include "cuda/runtime/divider.h"
#include "params.h"

namespace daconv {

constexpr int kMaxPhases = 16;  // on each axis of one sweep

struct Interval {
  int first, size;

  [[nodiscard]] DACONV_HOST_DEVICE bool holds(int coordinate) const {
    return static_cast<unsigned>(coordinate - first) < static_cast<unsigned>(size);
  }
};

struct Phase {
  int origin;  // source coordinate of position 0's first tap
  int taps;    // may be 0
  int first_tap, first_target;
};

// An input coordinate as a phase of its own, with one position: it has only the taps that meet a
// window. Those windows lie `step` apart.
DACONV_HOST_DEVICE Phase phase_of_pixel(const Axis& axis, int step, int coordinate) {
  const int padded = coordinate + axis.pad_before;
  const int reach = (axis.kernel - 1) * axis.dilation;
  const int first = padded > reach ? ceil_div(padded - reach, axis.stride) : 0;
  const int last = padded / axis.stride < axis.out ? padded / axis.stride : axis.out - 1;
  for (int window = first; window <= last && window - first < step; ++window) {
    const int offset = padded - window * axis.stride;
    if (offset % axis.dilation == 0)
      return {window, (last - window) / step + 1, offset / axis.dilation, coordinate};
  }
  return {0, 0, 0, coordinate};
}

struct AxisSweep {
  int positions, source_size, target_size, table_size;
  int stride, step;  // in the source, between positions and between taps
  int tap_step, target_step;
  int depth_size, own_depth_origin, tap_depth_origin;
  int phases;
  Phase phase[kMaxPhases];  // NOLINT(*-avoid-c-arrays): std::array is not for device code

  [[nodiscard]] DACONV_HOST_DEVICE int source(const Phase& of, int position, int tap) const {
    return position * stride + of.origin + tap * step;
  }
  [[nodiscard]] DACONV_HOST_DEVICE bool inside(int coordinate) const {
    return Interval{0, source_size}.holds(coordinate);
  }
  [[nodiscard]] DACONV_HOST_DEVICE int target(const Phase& of, int position) const {
    return of.first_target + position * target_step;
  }

  // A tap is weighed by depth at two coordinates. Forward, the position's own is the window's
  // centre and the tap's is its source. Backward, they are the target and the centre of the
  // source's window.
  [[nodiscard]] DACONV_HOST_DEVICE int own_depth(const Phase& of, int position) const {
    return target(of, position * stride) + own_depth_origin;
  }
  [[nodiscard]] DACONV_HOST_DEVICE int tap_depth(int source) const {
    return source * target_step + tap_depth_origin;
  }
  [[nodiscard]] DACONV_HOST_DEVICE bool has_depth(int coordinate) const {
    return Interval{0, depth_size}.holds(coordinate);
  }
  // The source coordinates whose tap_depth() lies inside the image.
  [[nodiscard]] Interval sources_with_depth() const;
};

struct Phases {
  Phase y, x;
};

// Where one tap of one position reads.
struct Site {
  bool inside;
  int y, x;
  int64_t table;
};

struct Sweep : Raster {
  int batch;
  AxisSweep y, x;
  int kernel_width, taps;
  bool backward;
  Divider by_x_phases;

  [[nodiscard]] DACONV_HOST_DEVICE int pixels() const { return batch * y.positions * x.positions; }
  [[nodiscard]] DACONV_HOST_DEVICE int phase_count() const { return y.phases * x.phases; }
  [[nodiscard]] DACONV_HOST_DEVICE int table_area() const { return y.table_size * x.table_size; }

  [[nodiscard]] DACONV_HOST_DEVICE Phases phases(int index) const {
    const int column = by_x_phases.peel(index);
    return {y.phase[index], x.phase[column]};
  }
  [[nodiscard]] DACONV_HOST_DEVICE Phases only_phases() const { return {y.phase[0], x.phase[0]}; }

  [[nodiscard]] DACONV_HOST_DEVICE int filter_tap(const Phases& of, int row, int column) const {
    return (of.y.first_tap + row * y.tap_step) * kernel_width + of.x.first_tap +
           column * x.tap_step;
  }

  [[nodiscard]] DACONV_HOST_DEVICE int64_t table_offset(int sample, int tap, int row,
                                                        int column) const {
    return (int64_t{sample} * taps + tap) * table_area() + int64_t{row} * x.table_size + column;
  }

  [[nodiscard]] DACONV_HOST_DEVICE Site site(const Phases& of, const Position& at, int row,
                                             int column) const {
    const int source_y = y.source(of.y, at.y, row);
    const int source_x = x.source(of.x, at.x, column);
    return {at.sample < batch && y.inside(source_y) && x.inside(source_x), source_y, source_x,
            table_offset(at.sample, filter_tap(of, row, column), backward ? source_y : at.y,
                         backward ? source_x : at.x)};
  }

  // From a site's place in the table to that of the tap in the next kernel column, and the next
  // row.
  [[nodiscard]] DACONV_HOST_DEVICE int64_t table_column_step() const {
    return int64_t{x.tap_step} * table_area() + (backward ? x.step : 0);
  }
  [[nodiscard]] DACONV_HOST_DEVICE int64_t table_row_step() const {
    return int64_t{y.tap_step} * kernel_width * table_area() +
           (backward ? int64_t{y.step} * x.table_size : 0);
  }

  [[nodiscard]] DACONV_HOST_DEVICE int source_pixel(int sample, int row, int column) const {
    return (sample * y.source_size + row) * x.source_size + column;
  }

  // Channel 0 of a position's result, or null where it has none.
  template <typename T>
  [[nodiscard]] DACONV_HOST_DEVICE T* target(const View& view, const Phases& of,
                                             const Position& at) const {
    const int row = y.target(of.y, at.y);
    const int column = x.target(of.x, at.x);
    const bool exists = at.sample < batch && row < y.target_size && column < x.target_size;
    return exists ? view.at<T>(at.sample, 0, row, column) : nullptr;
  }
};

Sweep forward_sweep(const Geometry& geometry);
std::vector<Sweep> backward_sweeps(const Geometry& geometry);

// Backward too, but it numbers the input's pixels, and leaves their phases to phases_of_pixel().
Sweep pixelwise_sweep(const Geometry& geometry);

DACONV_HOST_DEVICE Phases phases_of_pixel(const Geometry& g, const Sweep& sweep,
                                          const Position& at) {
  return {phase_of_pixel(g.y, sweep.y.step, at.y), phase_of_pixel(g.x, sweep.x.step, at.x)};
}

// A convolution in either direction. The sweeps cover the target once between them.
struct Pass {
  ConvShape shape;
  std::vector<Sweep> sweeps;
  int source_channels, target_channels;
  View source, weight, target;
  TapWeights taps;
  const void* bias;
};

Pass forward_pass(const ConvArgs& args);
Pass input_grad_pass(const ConvGradArgs& args);

// The pass that `args` differentiates, with grad_output where its target was.
inline Pass forward_pass_of(const ConvGradArgs& args) {
  return forward_pass({args.shape, args.input, args.weight, args.taps, nullptr, args.grad_output});
}

}  // namespace daconv
