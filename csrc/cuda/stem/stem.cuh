// Stems have so few input channels that taps are folded into the product's inner size. This is
// what their kernels are told, and how they share out the tiles of stem_tiling.h.
#pragma once

#include <algorithm>

#include "cuda/layout/filter.h"
#include "cuda/mma/engines.cuh"
#include "cuda/stem/stem_tiling.h"
#include "cuda/taps/tap_source.h"

namespace daconv {

constexpr int kStemThreads = kStemWarps * kWarp;
constexpr int kStemResidents = 2;  // blocks on each multiprocessor

// With a table, float16 runs as TF32: see OnDevice::may_leave_range.
template <typename T>
constexpr bool kAlwaysFromDepth = std::is_same_v<T, Half>;

struct Stem {
  Sweep sweep;
  View input;
  int channels;
  TapSource taps;
  StemTiling tiling;
  Raster tiles;
  int tile_count;
  int centre;  // in bytes of depth, from a window's first tap
  Divider by_patch_width, by_kernel_width;

  Stem(const Pass& pass, const StemTiling& tiling)
      : sweep(pass.sweeps.front()),
        input(pass.source),
        channels(pass.source_channels),
        taps(pass.taps, sweep),
        tiling(tiling),
        tiles(ceil_div(sweep.y.positions, tiling.rows), ceil_div(sweep.x.positions, kStemWidth)),
        tile_count(sweep.batch * tiles.by_height.divisor() * tiles.by_width.divisor()),
        by_patch_width(tiling.patch_width),
        by_kernel_width(sweep.kernel_width) {
    const auto offset = [](const Axis& axis) { return axis.centre(0) - axis.tap(0, 0); };
    centre = (offset(pass.shape.geometry.y) * tiling.patch_width + offset(pass.shape.geometry.x)) *
             kWordBytes;
  }

  [[nodiscard]] DACONV_DEVICE int rows_of(const Position& tile) const {
    return min(tiling.rows, sweep.y.positions - tile.y);
  }

  // How many blocks share the tiles out, if `kinds` of blocks each have to see them all.
  [[nodiscard]] int splits(const Gpu& gpu, int kinds) const {
    return std::clamp(kStemResidents * gpu.multiprocessors / kinds, 1, tile_count);
  }

  [[nodiscard]] Grid grid(const Gpu& gpu, int kinds) const {
    return {int64_t{splits(gpu, kinds)} * kinds, kStemThreads,
            tiling.patch_bytes + tiling.operand_bytes};
  }
};

inline FilterLayout stem_layout(FilterUse use, const ConvShape& shape) {
  return {use, true, Sm80::kRowBytes, kStemColumns, {1, 1, shape.in_channels, shape.out_channels}};
}

// A block's share of Stem::grid, with its filter in shared memory by the time of the first tile.
struct StemBlock {
  uint32_t filter_memory;
  int column_tile, first_tile, tile_step;

  DACONV_DEVICE StemBlock(const Stem& stem, const Filter& filter)
      : filter_memory(tile_memory() + stem.tiling.patch_bytes),
        first_tile(blockIdx.x),
        tile_step(filter.by_bundle_tiles.quotient(gridDim.x)) {
    column_tile = filter.by_bundle_tiles.peel(first_tile);
    const int bytes = stem.tiling.operand_bytes;
    for (int offset = threadIdx.x * kVectorBytes; offset < bytes;
         offset += kStemThreads * kVectorBytes) {
      ptx::copy_vector(filter_memory + offset,
                       filter.tiles + int64_t{column_tile} * bytes + offset);
    }
  }
};

// A lane has two pixels in each slab of its warp's row.
constexpr int kStemLanePixels = 2 * kStemSlabs;

DACONV_DEVICE int own_column(int index) { return index / 2 * kSlabPixels + own_pixel(index % 2); }

}  // namespace daconv
