#include "cuda/dense/dense.h"

#include "cuda/kernels.h"
#include "cuda/reduce/reduce.h"

namespace daconv {
namespace {

struct Prepared {
  Tiling tiling;
  PackedFilter packed;
};

// Whether a tile may hold channels of several groups.
bool may_leak(Family family, DType dtype, const Bundles& bundles) {
  const int bundle_bytes = bundles.sources * element_bytes(dtype);
  return bundles.merged > 1 || (bundles.count > 1 && bundle_bytes % row_bytes(family) != 0);
}

Prepared prepare(const Gpu& gpu, Family family, const Pass& pass, FilterUse use) {
  const int groups = pass.shape.groups;
  const Bundles bundles = bundle_groups(groups, pass.source_channels / groups,
                                        pass.target_channels / groups, pass.shape.dtype);
  const Tiling tiling = choose_tiling(gpu, family, pass, bundles, use);
  FilterLayout layout{use, false, row_bytes(family), kTiles.at(tiling.tile).columns, bundles};
  if (may_leak(family, pass.shape.dtype, bundles)) layout.counters = 1;
  if (tiling.splits > 1) layout.counters = 1 + gpu.multiprocessors * kTileWarps;
  layout.in_place = use == FilterUse::kConvolve && reads_in_place(family, pass);
  return {tiling, {gpu, pass, layout}};
}

}  // namespace

void dense_convolve(const Gpu& gpu, Family family, const Pass& pass, const Pixels& source) {
  const auto [tiling, packed] = prepare(gpu, family, pass, FilterUse::kConvolve);
  const Filter& filter = packed.filter();
  const Tile& tile = kTiles.at(tiling.tile);
  for (const Sweep& sweep : pass.sweeps) {
    const Target target = target_of(pass, sweep.y.target_size * sweep.x.target_size);
    ConvParams params = plan_conv(gpu, tiling, pass.shape.dtype, sweep, filter, source, target);
    params.taps = TapSource(pass.taps, sweep);
    params.watch_for_leaks = may_leak(family, pass.shape.dtype, filter.bundles);
    if (!filter.tiles) {
      params.filter_map = map_filter(pass.weight.data, pass.target_channels,
                                     sweep.taps * pass.source_channels, tile.columns);
    }
    const int64_t tile_bytes = int64_t{kWordBytes} * tile_pixels(tile.slabs) * tile.columns;
    const Scratch split_sums =
        tiling.splits > 1 ? Scratch(gpu, params.tiles * tile_bytes) : Scratch();
    params.split_sums = split_sums.as<float>();
    if (pass.shape.dtype == DType::kBFloat16) launch_convolve_bfloat16(gpu, tiling.tile, params);
    if (pass.shape.dtype == DType::kFloat16) launch_convolve_float16(gpu, tiling.tile, params);
    if (pass.shape.dtype == DType::kFloat32) launch_convolve_tf32(gpu, tiling.tile, params);
    if (params.watch_for_leaks) repair_leaks(gpu, pass, sweep, filter.counters);
  }
}

void dense_tap_grad(const Gpu& gpu, Family family, const ConvGradArgs& args, const Pixels& input,
                    const Pixels& grad_output) {
  const Pass pass = forward_pass_of(args);
  const auto [tiling, packed] = prepare(gpu, family, pass, FilterUse::kTapGrad);
  const TapGradSlices slices(gpu, args, packed.filter().column_tiles());
  ConvParams params =
      plan_conv(gpu, tiling, args.shape.dtype, pass.sweeps.front(), packed.filter(), input, {});
  params.grad_output = grad_output;
  params.grad_taps = slices.data();
  params.slice_size = slices.size();
  launch_tap_grad(gpu, args.shape.dtype, tiling.tile, params);
  slices.sum(gpu);
}

void dense_weight_grad(const Gpu& gpu, Family family, const ConvGradArgs& args, const Pixels& input,
                       const Pixels& grad_output) {
  const ConvShape& shape = args.shape;
  WeightGradParams params = plan_weight_grad(gpu, family, shape);
  const Scratch panels = shape.dtype == DType::kFloat32
                             ? pack_grad_panels(gpu, family, args.grad_output, params)
                             : Scratch();
  const int inputs = params.outputs.bundles.sources;
  const int64_t per_output = int64_t{shape.geometry.taps()} * inputs;
  const int64_t weights = per_output * shape.out_channels;
  const int bias_slices = params.splits * params.by_sets.divisor();
  const Scratch slices(gpu, int64_t{sizeof(float)} * (params.splits * weights +
                                                      int64_t{bias_slices} * shape.out_channels));
  params.input = strip_source(family, shape.dtype, input, params.sweep, params.strip);
  params.grad_output.pixels = grad_output;
  if (family == Family::kSm90 && shape.dtype != DType::kFloat32) {
    params.grad_output.map =
        map_pixels(grad_output, shape.dtype, shape.geometry.out_pixels(), params.step_pixels);
  }
  params.grad_panels = panels.as<char>();
  params.taps = TapSource(args.taps, params.sweep);
  params.weight_slices = slices.as<float>();
  params.bias_slices = args.grad_bias ? slices.as<float>() + params.splits * weights : nullptr;
  launch_weight_grad(gpu, family, shape.dtype, params);
  sum_parameter_grads(gpu, args,
                      {params.weight_slices, params.splits, weights, per_output, inputs, 1},
                      {params.bias_slices, bias_slices, shape.out_channels, 1, 0, 0},
                      params.outputs.bundles.merged);
}

}  // namespace daconv
