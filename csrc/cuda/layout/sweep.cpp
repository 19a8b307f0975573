#include "cuda/layout/sweep.h"

#include <algorithm>
#include <numeric>

namespace daconv {
namespace {

AxisSweep forward_axis(const Axis& axis) {
  AxisSweep sweep{};
  sweep.positions = sweep.target_size = sweep.table_size = axis.out;
  sweep.source_size = sweep.depth_size = axis.in;
  sweep.own_depth_origin = axis.centre(0);
  sweep.stride = axis.stride;
  sweep.step = axis.dilation;
  sweep.tap_step = sweep.target_step = sweep.phases = 1;
  sweep.phase[0] = {-axis.pad_before, axis.kernel, 0, 0};
  return sweep;
}

// The taps that reach input coordinate `first`, last one first. They lie `period` apart.
Phase backward_phase(const Axis& axis, int first, int period) {
  for (int tap = axis.kernel - 1; tap >= std::max(axis.kernel - period, 0); --tap) {
    const int offset = first + axis.pad_before - tap * axis.dilation;
    if (offset % axis.stride == 0) return {offset / axis.stride, tap / period + 1, tap, first};
  }
  return {0, 0, 0, first};
}

AxisSweep backward_without_phases(const Axis& axis) {
  const int common = std::gcd(axis.stride, axis.dilation);
  AxisSweep blank{};
  blank.positions = ceil_div(axis.in, axis.stride);
  blank.source_size = blank.table_size = axis.out;
  blank.target_size = blank.depth_size = axis.in;
  blank.tap_depth_origin = axis.centre(0);
  blank.stride = 1;
  blank.step = axis.dilation / common;
  blank.tap_step = -axis.stride / common;
  blank.target_step = axis.stride;
  return blank;
}

std::vector<AxisSweep> backward_axis(const Axis& axis) {
  const AxisSweep blank = backward_without_phases(axis);
  std::vector<AxisSweep> sweeps;
  for (int first = 0; first < std::min(axis.stride, axis.in); ++first) {
    if (first % kMaxPhases == 0) sweeps.push_back(blank);
    AxisSweep& sweep = sweeps.back();
    sweep.phase[sweep.phases++] = backward_phase(axis, first, -blank.tap_step);
  }
  return sweeps;
}

Sweep join_axes(const Geometry& g, const AxisSweep& y, const AxisSweep& x, bool backward) {
  Sweep sweep{};
  sweep.batch = g.batch;
  sweep.y = y;
  sweep.x = x;
  sweep.kernel_width = g.x.kernel;
  sweep.taps = g.taps();
  sweep.backward = backward;
  sweep.by_width = Divider(x.positions);
  sweep.by_height = Divider(y.positions);
  sweep.by_x_phases = Divider(x.phases);
  return sweep;
}

}  // namespace

Interval AxisSweep::sources_with_depth() const {
  const auto first_from = [&](int64_t coordinate) {
    const int64_t distance = std::max<int64_t>(coordinate - tap_depth_origin, 0);
    return static_cast<int>(
        std::min<int64_t>(ceil_div<int64_t>(distance, target_step), source_size));
  };
  const int first = first_from(0);
  return {first, first_from(depth_size) - first};
}

Sweep forward_sweep(const Geometry& geometry) {
  return join_axes(geometry, forward_axis(geometry.y), forward_axis(geometry.x), false);
}

std::vector<Sweep> backward_sweeps(const Geometry& geometry) {
  std::vector<Sweep> sweeps;
  for (const AxisSweep& y : backward_axis(geometry.y)) {
    for (const AxisSweep& x : backward_axis(geometry.x)) {
      sweeps.push_back(join_axes(geometry, y, x, true));
    }
  }
  return sweeps;
}

Sweep pixelwise_sweep(const Geometry& geometry) {
  const auto pixels_of = [](const Axis& axis) {
    AxisSweep sweep = backward_without_phases(axis);
    sweep.positions = axis.in;
    sweep.phases = 1;
    return sweep;
  };
  return join_axes(geometry, pixels_of(geometry.y), pixels_of(geometry.x), true);
}

Pass forward_pass(const ConvArgs& args) {
  const ConvShape& shape = args.shape;
  const std::vector<Sweep> sweeps = {forward_sweep(shape.geometry)};
  return {shape,       sweeps,      shape.in_channels, shape.out_channels, args.input,
          args.weight, args.output, args.taps,         args.bias};
}

Pass input_grad_pass(const ConvGradArgs& args) {
  const ConvShape& shape = args.shape;
  const std::vector<Sweep> sweeps = backward_sweeps(shape.geometry);
  return {shape,       sweeps,          shape.out_channels, shape.in_channels, args.grad_output,
          args.weight, args.grad_input, args.taps,          args.input_bias};
}

}  // namespace daconv
