// Stems have so few input channels that taps are folded into the depth of the product. They are
// bound by memory, so fragments come straight from global memory, and only the filter is shared.
#pragma once

#include <algorithm>

#include "cuda/engines.cuh"
#include "cuda/filter.h"

namespace daconv {

constexpr int kStemColumns = 64;
constexpr int kStemTileBytes = kStemColumns * Sm80::kRowBytes;
constexpr int kStemWarps = kBlock / kWarp;

struct Stem {
  Sweep sweep;
  Pixels input;
  const float* table;
  Divider by_kernel_width;

  Stem(const Geometry& geometry, const Pixels& pixels, const void* taps)
      : sweep(forward_sweep(geometry)),
        input(pixels),
        table(static_cast<const float*>(taps)),
        by_kernel_width(geometry.x.kernel) {}
};

// Far enough outside that no tap or window brings it back in.
constexpr int kNowhere = -static_cast<int>(kMaxCount);

// The pixel and table offsets of a window and of a tap add up.
struct StemPlace {
  int y, x, pixel;
  int64_t table;
};

DACONV_DEVICE StemPlace stem_window(const Stem& p, int pixel) {
  const Position at = p.sweep.locate(pixel);
  const Site site = p.sweep.site(p.sweep.only_phases(), at, 0, 0);
  return {at.sample < p.sweep.batch ? site.y : kNowhere, site.x,
          p.sweep.source_pixel(at.sample, site.y, site.x), site.table};
}

DACONV_DEVICE StemPlace stem_tap(const Stem& p, int tap) {
  int row = tap;
  const int x = p.by_kernel_width.peel(row) * p.sweep.x.step;
  const int y = row * p.sweep.y.step;
  return {tap < p.sweep.taps ? y : kNowhere, x, y * p.sweep.x.source_size + x,
          int64_t{tap} * p.sweep.table_area()};
}

// One tap of one window: zeros outside the image.
template <typename T>
struct StemInput {
  static constexpr int kWords = kStemChannels / kPerWord<T>;

  Vector<uint32_t, kWords> words;
  float weight;

  template <bool kWeighted = true>
  DACONV_DEVICE void load(const Stem& p, const StemPlace& window, const StemPlace& tap) {
    const bool inside = p.sweep.y.inside(window.y + tap.y) && p.sweep.x.inside(window.x + tap.x);
    words = ptx::load_if<decltype(words)>(inside, pixel_at(p.input, window.pixel + tap.pixel));
    if (kWeighted) weight = ptx::load_if<float>(inside, p.table + window.table + tap.table);
  }
};

// A lane's vector of one chunk holds this many taps.
template <typename T>
constexpr int kLaneTaps = kPerVector<T> / kStemChannels;

inline FilterLayout stem_layout(FilterUse use, const ConvShape& shape) {
  return {use, true, Sm80::kRowBytes, kStemColumns, {1, 1, shape.in_channels, shape.out_channels}};
}

// Each block keeps one column tile of the filter, and its warps take slab after slab.
class StemBlock {
 public:
  static constexpr int kPerMultiprocessor = 3;

  static Grid grid(const Gpu& gpu, const Stem& stem, const Filter& filter) {
    const int needed = ceil_div(stem.sweep.pixels(), kStemWarps * kSlabPixels);
    const int resident =
        std::max(kPerMultiprocessor * gpu.multiprocessors / filter.column_tiles(), 1);
    return {int64_t{std::min(needed, resident)} * filter.column_tiles(), kBlock,
            filter.chunks * kStemTileBytes};
  }

  DACONV_DEVICE explicit StemBlock(const Filter& filter) {
    int block = blockIdx.x;
    column_tile = filter.by_bundle_tiles.peel(block);
    first_pixel = (block * kStemWarps + warp_index()) * kSlabPixels;
    pixel_step = filter.by_bundle_tiles.quotient(gridDim.x) * kStemWarps * kSlabPixels;
    const int bytes = filter.chunks * kStemTileBytes;
    for (int offset = threadIdx.x * kVectorBytes; offset < bytes; offset += kBlock * kVectorBytes) {
      ptx::copy_vector(tile_memory() + offset,
                       filter.tiles + int64_t{column_tile} * bytes + offset);
    }
    ptx::wait_for_copies();
    __syncthreads();
  }

  int column_tile, first_pixel, pixel_step;
};

}  // namespace daconv
