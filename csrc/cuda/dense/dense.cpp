#include "cuda/dense/dense.h"

#include "cuda/kernels.h"
#include "cuda/reduce.h"

namespace daconv {
namespace {

struct Prepared {
  Tiling tiling;
  PackedFilter packed;
};

Prepared prepare(const Gpu& gpu, Family family, const Pass& pass, FilterUse use) {
  const int groups = pass.shape.groups;
  const Bundles bundles = bundle_groups(groups, pass.source_channels / groups,
                                        pass.target_channels / groups, pass.shape.dtype);
  const Tiling tiling = choose_tiling(gpu, family, pass, bundles, use);
  const Tile& tile = kTiles.at(tiling.tile);
  const int counters = 1 + (tiling.splits > 1 ? gpu.multiprocessors * kTileWarps : 0);
  return {tiling,
          {gpu, pass, {use, false, row_bytes(tile.family), tile.columns, bundles, counters}}};
}

}  // namespace

void dense_convolve(const Gpu& gpu, Family family, const Pass& pass, const Pixels& source) {
  const auto [tiling, packed] = prepare(gpu, family, pass, FilterUse::kConvolve);
  if (pass.pending_table) similarity_forward(gpu, *pass.pending_table, true);
  const Filter& filter = packed.filter();
  const int bundle_bytes = filter.bundles.sources * element_bytes(pass.shape.dtype);
  const bool may_leak = filter.bundles.merged > 1 ||
                        (filter.bundles.count > 1 && bundle_bytes % row_bytes(family) != 0);
  for (const Sweep& sweep : pass.sweeps) {
    ConvParams params =
        plan_conv(gpu, tiling, pass.shape.dtype, sweep, filter, source, target_of(pass));
    params.table = static_cast<const float*>(pass.table);
    params.watch_for_leaks = may_leak;
    const Tile& tile = kTiles.at(tiling.tile);
    const int64_t tile_bytes = int64_t{kWordBytes} * tile_pixels(tile.slabs) * tile.columns;
    const Scratch split_sums =
        tiling.splits > 1 ? Scratch(gpu, params.tiles * tile_bytes) : Scratch();
    params.split_sums = split_sums.as<float>();
    if (pass.shape.dtype == DType::kBFloat16) launch_convolve_bfloat16(gpu, tiling.tile, params);
    if (pass.shape.dtype == DType::kFloat16) launch_convolve_float16(gpu, tiling.tile, params);
    if (pass.shape.dtype == DType::kFloat32) launch_convolve_tf32(gpu, tiling.tile, params);
    if (may_leak) repair_leaks(gpu, pass, sweep, filter.counters);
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
  const int inputs = params.bundles.sources;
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
  params.table = static_cast<const float*>(args.taps);
  params.weight_slices = slices.as<float>();
  params.bias_slices = args.grad_bias ? slices.as<float>() + params.splits * weights : nullptr;
  launch_weight_grad(gpu, family, shape.dtype, params);
  sum_parameter_grads(
      gpu, args, {params.weight_slices, params.splits, weights, per_output, inputs, 1},
      {params.bias_slices, bias_slices, shape.out_channels, 1, 0, 0}, params.bundles.merged);
}

}  // namespace daconv
