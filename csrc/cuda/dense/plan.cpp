#include "cuda/dense/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace daconv {
namespace {

// Rough costs on one multiprocessor, in clocks. They only have to rank the choices.
constexpr double kL2BytesPerClock = 30;
constexpr double kShortestStep = 450;
constexpr double kTileStart = 1000;

double product_clocks(Family family, int rows, int columns, int inner_bytes) {
  const double per_clock = family == Family::kSm90 ? 4096 : 2048;
  return 1.0 * rows * columns * inner_bytes / per_clock;
}

// Fragments cost as much to load as this many more columns do to multiply.
int fragment_columns(Family family) { return family == Family::kSm90 ? 32 : 48; }

int corner(const AxisSweep& axis) {
  int least = axis.phase[0].origin;
  for (int i = 1; i < axis.phases; ++i) least = std::min(least, axis.phase[i].origin);
  return least;
}

// Falls back on one tap where more cannot share a strip.
Strip strip_of(const Sweep& sweep, int taps, int pixels) {
  constexpr int kRowMultiple = 8;  // the period of the swizzle
  const AxisSweep& x = sweep.x;
  const int64_t gaps = ceil_div(pixels - 1, x.positions) + 1;
  if (x.stride > 1 || gaps * (taps - 1) * x.step > kStripSlack) taps = 1;
  const int gap = (taps - 1) * x.step;
  const int rows = round_up(pixels + static_cast<int>(gaps) * gap, kRowMultiple);
  const int pitch = x.positions + gap;
  return {taps, gap, {corner(sweep.y), corner(x), pitch, rows}, Divider(pitch)};
}

Strip longest_strip(const Sweep& sweep, int pixels) {
  int taps = 1;
  for (int i = 0; i < sweep.x.phases; ++i) taps = std::max(taps, sweep.x.phase[i].taps);
  return strip_of(sweep, std::min(taps, kStripTaps), pixels);
}

struct PixelTiles {
  int whole, halves;
};

// A last wave that would leave half of the GPU idle is made of half tiles. Each run of `size`
// pixels takes `across` tiles.
PixelTiles pixel_tiles(const Gpu& gpu, int pixels, int size, int64_t across) {
  const int all = ceil_div(pixels, size);
  const int64_t in_full_waves = all * across / gpu.multiprocessors * gpu.multiprocessors;
  const auto whole = static_cast<int>(in_full_waves / across);
  const int halves = ceil_div(std::max(pixels - whole * size, 0), size / 2);
  const bool fits = (whole + halves) * across <= in_full_waves + gpu.multiprocessors;
  return whole > 0 && fits ? PixelTiles{whole, halves} : PixelTiles{all, 0};
}

double conv_clocks(const Gpu& gpu, const Tile& tile, int splits, const Pass& pass,
                   const Bundles& bundles) {
  const Sweep& sweep = pass.sweeps.front();
  const int bytes = element_bytes(pass.shape.dtype);
  const int pixels = tile_pixels(tile.slabs);
  const int row = row_bytes(tile.family);
  const Strip strip = longest_strip(sweep, pixels);
  const double loaded = 1.0 * pixels * row / strip.taps + tile.columns * row;
  const double step = std::max(
      {product_clocks(tile.family, pixels, tile.columns + fragment_columns(tile.family), row),
       loaded / kL2BytesPerClock, kShortestStep});
  const int chunks = ceil_div(bundles.sources * bytes, row);
  const double steps = 1.0 * sweep.taps / sweep.phase_count() * ceil_div(chunks, splits);
  const double stored = 1.0 * pixels * std::min(tile.columns, bundles.targets) * bytes;
  const int64_t tiles = int64_t{ceil_div(sweep.pixels(), pixels)} * sweep.phase_count() *
                        bundles.count * ceil_div(bundles.targets, tile.columns);
  if (splits > 1) {
    const bool possible = can_split(tile.slabs, tile.columns) && splits <= chunks &&
                          tiles * splits <= gpu.multiprocessors;
    const double joined = (splits + 1.0) * pixels * tile.columns * kWordBytes;
    if (!possible) return std::numeric_limits<double>::infinity();
    return steps * step + (stored + joined) / kL2BytesPerClock + 3 * kTileStart;
  }
  const auto waves = static_cast<double>(ceil_div<int64_t>(tiles, gpu.multiprocessors));
  return waves * (steps * step + stored / kL2BytesPerClock + kTileStart);
}

// The count of splits that fills the GPU best, given that each costs a slice to write and to read.
int choose_splits(const Gpu& gpu, int64_t tiles, int steps, double step_clocks, int tile_bytes) {
  constexpr int kMostWaves = 8;
  const double overhead = 2 * kTileStart + 3.0 * tile_bytes / kL2BytesPerClock;
  int best = 1;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t goal = 1; goal <= kMostWaves; ++goal) {
    const auto splits =
        static_cast<int>(std::clamp<int64_t>(goal * gpu.multiprocessors / tiles, 1, steps));
    const auto waves = static_cast<double>(ceil_div<int64_t>(tiles * splits, gpu.multiprocessors));
    const double clocks = waves * (ceil_div(steps, splits) * step_clocks + overhead);
    if (clocks < least) {
      least = clocks;
      best = splits;
    }
  }
  return best;
}

}  // namespace

Tiling choose_tiling(const Gpu& gpu, Family family, const Pass& pass, const Bundles& bundles,
                     FilterUse use) {
  constexpr int kMostSplits = 8;
  const bool for_tap_grad = use == FilterUse::kTapGrad;
  Tiling best{0, 1};
  double least = std::numeric_limits<double>::infinity();
  for (size_t index = 0; index < kTiles.size(); ++index) {
    const Tile& tile = kTiles.at(index);
    if (tile.family != family || (for_tap_grad && !tile.for_tap_grad)) continue;
    for (int splits = 1; splits <= (for_tap_grad ? 1 : kMostSplits); ++splits) {
      const double clocks = conv_clocks(gpu, tile, splits, pass, bundles);
      if (std::isinf(clocks)) break;
      if (clocks < least) {
        least = clocks;
        best = {static_cast<int>(index), splits};
      }
    }
  }
  return best;
}

bool reads_in_place(Family family, const Pass& pass) {
  const ConvShape& shape = pass.shape;
  const Geometry& g = shape.geometry;
  const View& weight = pass.weight;
  const int64_t inputs = shape.in_channels;
  const auto aligned = [](const void* data) {
    return reinterpret_cast<uintptr_t>(data) % kVectorBytes == 0;
  };
  const bool channels_last = weight.c == 1 && (g.x.kernel == 1 || weight.x == inputs) &&
                             (g.y.kernel == 1 || weight.y == inputs * g.x.kernel) &&
                             weight.n == inputs * g.taps();
  const bool whole_chunks = inputs * element_bytes(shape.dtype) % row_bytes(family) == 0;
  return family == Family::kSm90 && element_bytes(shape.dtype) == 2 && shape.groups == 1 &&
         !pass.sweeps.front().backward && channels_last && whole_chunks &&
         shape.out_channels % kSpanOutputs == 0 && aligned(weight.data) && aligned(pass.bias);
}

Source strip_source(Family family, DType dtype, const Pixels& pixels, const Sweep& sweep,
                    const Strip& strip) {
  return {family == Family::kSm90 ? map_walk(pixels, dtype, sweep, strip.walk) : TensorMap{},
          pixels};
}

ConvParams plan_conv(const Gpu& gpu, const Tiling& tiling, DType dtype, const Sweep& sweep,
                     const Filter& filter, const Pixels& source, const Target& target) {
  const Tile& tile = kTiles.at(tiling.tile);
  const int pixels = tile_pixels(tile.slabs);
  ConvParams p{};
  p.sweep = sweep;
  p.strip = longest_strip(sweep, pixels);
  p.filter = filter;
  p.source = strip_source(tile.family, dtype, source, sweep, p.strip);
  const int across = sweep.phase_count() * filter.column_tiles() * tiling.splits;
  const PixelTiles along = pixel_tiles(gpu, sweep.pixels(), pixels, across);
  p.whole_pixel_tiles = along.whole;
  p.tiles = (along.whole + along.halves) * across;
  p.by_splits = Divider(tiling.splits);
  p.by_column_tiles = Divider(filter.column_tiles());
  p.by_phases = Divider(sweep.phase_count());

  p.target = target;
  const int bytes = element_bytes(dtype);
  // A box is written whole, so it must not reach into the next bundle.
  const bool whole_boxes = filter.bundles.count == 1 || filter.bundles.targets % tile.columns == 0;
  const bool has_next_tile = p.tiles > gpu.multiprocessors;
  if (has_next_tile && target.in_order && target.stores == Stores::kChannelVectors && whole_boxes) {
    p.staging_bytes =
        kTileWarps * kBoxBytes * staging_boxes(tile.family, tile.slabs, tile.columns, bytes);
  }
  if (p.staging_bytes > 0) {
    const Pixels result{static_cast<const char*>(target.view.data), filter.target_channels * bytes,
                        filter.target_channels};
    p.target_map = map_pixels(result, dtype, sweep.pixels(), kSlabPixels);
  }

  // Both rings should reach about equally far ahead.
  const int strip_bytes = p.strip_stage_bytes =
      round_up(p.strip.walk.rows * row_bytes(tile.family) + p.strip.taps * pixels * kWordBytes,
               kTileAlignment);
  const int filter_bytes = tile.columns * row_bytes(tile.family);
  const int room = shared_budget(tile.family) - kBarrierRoom - p.staging_bytes;
  p.strip_stages = std::clamp(room / (strip_bytes + p.strip.taps * filter_bytes), 2, kMostStages);
  p.filter_stages = std::min((room - p.strip_stages * strip_bytes) / filter_bytes, kMostStages);
  return p;
}

Grid conv_grid(const Gpu& gpu, const Tile& tile, const ConvParams& params) {
  const int shared_bytes = params.filter_stages * tile.columns * row_bytes(tile.family) +
                           params.strip_stages * params.strip_stage_bytes;
  return {std::min(params.tiles, gpu.multiprocessors), dim3(3 * kWarpgroup),
          params.staging_bytes + shared_bytes + kBarrierRoom};
}

WeightGradParams plan_weight_grad(const Gpu& gpu, Family family, const ConvShape& shape) {
  const Geometry& g = shape.geometry;
  const int bytes = element_bytes(shape.dtype);
  WeightGradParams p{};
  p.sweep = forward_sweep(g);
  const Bundles bundles =
      bundle_groups(shape.groups, shape.group_inputs(), shape.group_outputs(), shape.dtype);
  p.columns = bundles.targets > kPanelColumns ? 2 * kPanelColumns : kPanelColumns;
  p.outputs = {bundles, shape.out_channels, p.columns};
  p.chunks = ceil_div(bundles.sources, kGradInputs);
  p.row_sets = ceil_div(g.x.kernel, kStripTaps);

  // The longest steps that leave enough stages. Separate strips come last: they always fit.
  const int unit = kUnitBytes / bytes;
  for (int units = kMostUnits; units >= 0; --units) {
    p.step_pixels = std::max(units, 1) * unit;
    p.strip =
        strip_of(p.sweep, units > 0 && g.x.kernel >= kStripTaps ? kStripTaps : 1, p.step_pixels);
    const int table_bytes = (kStripTaps * bytes + 1) * p.step_pixels;
    p.stage_bytes = round_up(p.step_pixels * p.columns * bytes +
                                 p.strips() * p.strip.walk.rows * kGradInputs * bytes + table_bytes,
                             kTileAlignment);
    p.stages = std::min((shared_budget(family) - kBarrierRoom) / p.stage_bytes, kMostStages);
    if (p.stages >= 3) break;
  }

  const int sets = p.strip.taps > 1 ? p.chunks * g.y.kernel * p.row_sets
                                    : ceil_div(p.chunks * g.taps(), kStripTaps);
  p.by_sets = Divider(sets);
  p.by_column_tiles = Divider(p.outputs.column_tiles());
  p.steps = ceil_div(g.out_pixels(), p.step_pixels);
  const int rows = kStripTaps * kGradInputs;
  const double step = std::max(
      product_clocks(family, rows, p.columns + fragment_columns(family), p.step_pixels * bytes),
      p.stage_bytes / kL2BytesPerClock);
  p.splits = choose_splits(gpu, int64_t{sets} * p.by_column_tiles.divisor(), p.steps, step,
                           rows * p.columns * kWordBytes);
  return p;
}

}  // namespace daconv
