// The family for everything else: tiles of weighted columns in bounded scratch memory, multiplied
// by cuBLAS. Sums across tiles stay in float32 or better.
#include <algorithm>

#include "cuda/gather/gemm.h"
#include "cuda/gather/tile_kernels.h"
#include "cuda/kernels.h"
#include "cuda/reduce/reduce.h"

namespace daconv {
namespace {

constexpr int64_t kScratchBytes = int64_t{192} << 20;

// The matrices of one phase, for one group: targets = filter * columns.
class Tiles {
 public:
  Tiles(const Gpu& gpu, const Pass& pass, const Sweep& sweep, int phase)
      : tile_{sweep, sweep.phases(phase), pass.shape.dtype, 0, 0} {
    constexpr int kWidthMultiple = 32;
    const int groups = pass.shape.groups;
    const int64_t bytes = pass.shape.dtype == DType::kFloat64 ? sizeof(double) : sizeof(float);
    const int inner = pass.source_channels / groups * tile_.phases.y.taps * tile_.phases.x.taps;
    const int rows = pass.target_channels / groups;
    const int64_t per_pixel = (int64_t{inner} + rows) * groups * bytes;
    const auto widest = static_cast<int>(std::max<int64_t>(kScratchBytes / per_pixel, 1));
    const int even = ceil_div(sweep.pixels(), ceil_div(sweep.pixels(), widest));
    tile_.width = even < kWidthMultiple ? even : round_up(even, kWidthMultiple);

    const auto make = [&](Scratch& memory, int height, int width) {
      memory = Scratch(gpu, bytes * groups * height * width);
      return Matrix{memory.as<void>(), height, width};
    };
    filter = make(filter_memory_, rows, inner);
    columns = make(column_memory_, inner, tile_.width);
    targets = make(target_memory_, rows, tile_.width);
  }

  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (PixelTile tile = tile_; tile.first < tile.sweep.pixels(); tile.first += tile.width) {
      visit(tile);
    }
  }

  Matrix filter{}, columns{}, targets{};

 private:
  PixelTile tile_;
  Scratch filter_memory_, column_memory_, target_memory_;
};

}  // namespace

void gather_convolve(const Gpu& gpu, const Pass& pass) {
  for (const Sweep& sweep : pass.sweeps) {
    for (int phase = 0; phase < sweep.phase_count(); ++phase) {
      const Tiles tiles(gpu, pass, sweep, phase);
      const bool has_taps = tiles.columns.rows > 0;
      tiles.for_each([&](const PixelTile& tile) {
        if (has_taps) {
          if (tile.first == 0) gather_filter(gpu, tile, pass, tiles.filter.data);
          gather_columns(gpu, tile, pass.source, pass.source_channels, pass.taps.table,
                         tiles.columns.data);
          multiply_groups(pass.shape, tiles.filter, tiles.columns, tiles.targets);
        }
        scatter_target(gpu, tile, pass.target, pass.target_channels, pass.bias,
                       has_taps ? tiles.targets.data : nullptr);
      });
    }
  }
}

void gather_weight_grad(const Gpu& gpu, const ConvGradArgs& args) {
  const Pass pass = forward_pass_of(args);
  const Tiles tiles(gpu, pass, pass.sweeps.front(), 0);
  tiles.for_each([&](const PixelTile& tile) {
    gather_columns(gpu, tile, pass.source, pass.source_channels, pass.taps.table,
                   tiles.columns.data);
    gather_target(gpu, tile, pass.target, pass.target_channels, tiles.targets.data);
    multiply_groups(pass.shape, tiles.targets, tiles.columns.transpose(), tiles.filter,
                    tile.first > 0);
  });
  ConvGradArgs weight_only = args;
  weight_only.grad_bias = nullptr;
  const Slices sums{tiles.filter.data, 1, 0, tiles.filter.columns, 1, args.shape.geometry.taps()};
  sum_parameter_grads(gpu, weight_only, sums, {});
  if (args.grad_bias) bias_grad(gpu, args);
}

void gather_tap_grad(const Gpu& gpu, const ConvGradArgs& args) {
  const Pass pass = forward_pass_of(args);
  const Tiles tiles(gpu, pass, pass.sweeps.front(), 0);
  tiles.for_each([&](const PixelTile& tile) {
    if (tile.first == 0) gather_filter(gpu, tile, pass, tiles.filter.data);
    gather_target(gpu, tile, pass.target, pass.target_channels, tiles.targets.data);
    multiply_groups(pass.shape, tiles.filter.transpose(), tiles.targets, tiles.columns);
    dot_columns(gpu, tile, pass.source, pass.source_channels, tiles.columns.data, args.grad_taps);
  });
}

}  // namespace daconv
