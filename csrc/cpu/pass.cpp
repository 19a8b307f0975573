#include "cpu/pass.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace daconv::cpu {
namespace {

// From the input positions phase, phase + stride, ... to the outputs that read them.
Walk backward_walk(const Axis& axis, int phase) {
  Walk walk{ceil_div(axis.in - phase, axis.stride), axis.out, 1, {}};
  for (int index = 0; index < axis.kernel; ++index) {
    const int shifted = phase - axis.tap(0, index);
    if (shifted % axis.stride == 0) walk.taps.push_back({index, shifted / axis.stride});
  }
  return walk;
}

// The centres of the windows that `walk` reads, and then the target itself.
Walk backward_depth_walk(const Axis& axis, int phase, Walk walk) {
  for (Walk::Tap& tap : walk.taps) tap.offset = axis.centre(tap.offset);
  walk.taps.push_back({axis.kernel, phase});
  return {walk.targets, axis.in, axis.stride, walk.taps};
}

// How far apart in the kernel the taps of one phase are.
int tap_spacing(const Axis& axis) { return axis.stride / std::gcd(axis.stride, axis.dilation); }

}  // namespace

Walk forward_walk(const Axis& axis) {
  Walk walk{axis.out, axis.in, axis.stride, {}};
  walk.taps.reserve(axis.kernel);
  for (int index = 0; index < axis.kernel; ++index)
    walk.taps.push_back({index, axis.tap(0, index)});
  return walk;
}

Sweep forward_depth_sweep(const Geometry& geometry) {
  const auto with_centre = [](const Axis& axis) {
    Walk walk = forward_walk(axis);
    walk.taps.push_back({axis.kernel, axis.centre(0)});
    return walk;
  };
  return {geometry.batch, with_centre(geometry.y), with_centre(geometry.x)};
}

double Pass::multiply_adds() const {
  // Moving an element costs about as much as this many, and dominates narrow layers.
  constexpr double kMove = 16;
  const double per_group =
      (sweep.taps() * (outputs + kMove / 4) + kMove) * inputs + kMove * outputs;
  return static_cast<double>(sweep.pixels()) * fine_rows * fine_columns * groups * per_group;
}

Image Pass::filter_of(int64_t group) const {
  Image by_group = filter;
  by_group.view.n = filter_group;
  return {{by_group.from(group, 0, 0, 0).view.data, filter.view.n, filter.view.c, filter.view.y,
           filter.view.x},
          filter.dtype};
}

Image Pass::table_of(int channel) const {
  Image part = table;
  part.view.data = static_cast<char*>(table.view.data) +
                   channel / table_channels * table_group * element_bytes(table.dtype);
  return part;
}

std::vector<Pass> Pass::subpixels() const {
  std::vector<Pass> parts(static_cast<size_t>(fine_rows) * fine_columns, *this);
  for (int i = 0; i < fine_rows * fine_columns; ++i) {
    Pass& part = parts[i];
    part.fine_rows = part.fine_columns = 1;
    for (Image* fine : {&part.table, table_at_source ? &part.source : &part.target}) {
      *fine = fine->from(0, 0, i / fine_columns, i % fine_columns).every(fine_rows, fine_columns);
    }
  }
  return parts;
}

Pass forward_pass(const ConvArgs& args) {
  const ConvShape& s = args.shape;
  const Geometry& g = s.geometry;
  return {{g.batch, forward_walk(g.y), forward_walk(g.x)},
          s.groups,
          s.group_inputs(),
          s.group_outputs(),
          {args.input, s.dtype},
          {args.output, s.dtype},
          {args.weight, s.dtype},
          s.group_outputs() * args.weight.n,
          channel_image(args.bias, s.dtype),
          table_image(args.taps.table, args.taps.strides, s),
          args.taps.strides.group,
          s.table_channels(),
          g.x.kernel,
          false,
          s.upsample,
          s.upsample,
          args.taps.similarity,
          args.taps.similarity ? forward_depth_sweep(g) : Sweep{}};
}

void for_each_input_gradient_pass(const ConvGradArgs& args,
                                  const std::function<void(const Pass&)>& run) {
  const Geometry& g = args.shape.geometry;
  Pass pass =
      forward_pass({args.shape, args.grad_output, args.weight, args.taps, args.input_bias, {}});
  std::swap(pass.inputs, pass.outputs);
  std::swap(pass.filter.view.n, pass.filter.view.c);
  pass.table_at_source = true;
  const Image filter = pass.filter;
  const Image gradient{args.grad_input, args.shape.dtype};
  for (int y = 0; y < std::min(g.y.stride, g.y.in); ++y) {
    for (int x = 0; x < std::min(g.x.stride, g.x.in); ++x) {
      pass.sweep = {g.batch, backward_walk(g.y, y), backward_walk(g.x, x)};
      if (pass.similarity) {
        pass.depth_sweep = {g.batch, backward_depth_walk(g.y, y, pass.sweep.y),
                            backward_depth_walk(g.x, x, pass.sweep.x)};
      }
      pass.target = gradient.from(0, 0, y, x).every(g.y.stride, g.x.stride);
      if (filter && pass.sweep.taps() > 0) {
        pass.filter = filter.from(0, 0, pass.sweep.y.taps[0].index, pass.sweep.x.taps[0].index)
                          .every(tap_spacing(g.y), tap_spacing(g.x));
      }
      run(pass);
    }
  }
}

}  // namespace daconv::cpu
