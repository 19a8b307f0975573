// Stems have so few input channels that taps are folded into the depth of the product. They are
// bound by memory, so fragments come straight from global memory, and only the filter is shared.
// Their table would be as large as their output, so with kFromDepth they work the weights out.
#pragma once

#include <algorithm>

#include "cuda/depth_map.cuh"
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
  DepthMap<float> depth;
  int centre_y, centre_x;  // from a window's first tap
  Divider by_kernel_width;

  Stem(const Geometry& g, const Pixels& pixels, const void* taps, const SimilarityArgs* similarity)
      : sweep(forward_sweep(g)),
        input(pixels),
        table(static_cast<const float*>(taps)),
        depth(taps ? DepthMap<float>() : DepthMap<float>(*similarity)),
        centre_y(g.y.centre(0) - g.y.tap(0, 0)),
        centre_x(g.x.centre(0) - g.x.tap(0, 0)),
        by_kernel_width(g.x.kernel) {}
};

// Far enough outside that no tap or window brings it back in.
constexpr int kNowhere = -static_cast<int>(kMaxCount);

// A window or a tap. The coordinates and offsets of the two add up.
struct StemPlace {
  int y, x, pixel;
  int64_t table;
  float centre_depth;
};

DACONV_DEVICE StemPlace stem_offset(const Stem& p, int y, int x) {
  return {y, x, y * p.sweep.x.source_size + x, 0, 0};
}

DACONV_DEVICE bool is_inside(const Stem& p, const StemPlace& window, const StemPlace& tap) {
  return p.sweep.y.inside(window.y + tap.y) && p.sweep.x.inside(window.x + tap.x);
}

template <bool kFromDepth>
DACONV_DEVICE StemPlace stem_window(const Stem& p, int pixel) {
  const Position at = p.sweep.locate(pixel);
  const Site site = p.sweep.site(p.sweep.only_phases(), at, 0, 0);
  StemPlace window{at.sample < p.sweep.batch ? site.y : kNowhere, site.x,
                   p.sweep.source_pixel(at.sample, site.y, site.x),
                   p.sweep.table_offset(at.sample, 0, at.y, at.x), 0};
  if (kFromDepth) {
    const StemPlace centre = stem_offset(p, p.centre_y, p.centre_x);
    window.centre_depth = p.depth.load(is_inside(p, window, centre), window.pixel + centre.pixel);
  }
  return window;
}

template <bool kFromDepth>
DACONV_DEVICE StemPlace window_of_lane(const StemPlace& own, int lane) {
  const auto share = [&](auto value) { return __shfl_sync(kAllLanes, value, lane); };
  return {share(own.y), share(own.x), share(own.pixel), kFromDepth ? 0 : share(own.table),
          kFromDepth ? share(own.centre_depth) : 0};
}

DACONV_DEVICE StemPlace stem_tap(const Stem& p, int tap) {
  int row = tap;
  const int column = p.by_kernel_width.peel(row);
  StemPlace place = stem_offset(p, row * p.sweep.y.step, column * p.sweep.x.step);
  if (tap >= p.sweep.taps) place.y = kNowhere;
  place.table = int64_t{tap} * p.sweep.table_area();
  return place;
}

// One tap of one window: zeros outside the image.
template <typename T, bool kFromDepth>
struct StemInput {
  static constexpr int kWords = kStemChannels / kPerWord<T>;

  Vector<uint32_t, kWords> words;
  float weight_or_depth, centre_depth;

  template <bool kWeighted = true>
  DACONV_DEVICE void load(const Stem& p, const StemPlace& window, const StemPlace& tap) {
    const bool inside = is_inside(p, window, tap);
    const int pixel = window.pixel + tap.pixel;
    words = ptx::load_if<decltype(words)>(inside, pixel_at(p.input, pixel));
    if (!kWeighted) return;
    weight_or_depth = kFromDepth ? p.depth.load(inside, pixel)
                                 : ptx::load_if<float>(inside, p.table + window.table + tap.table);
    centre_depth = window.centre_depth;
  }

  DACONV_DEVICE float weight(const Stem& p, float alpha) const {
    if (!kFromDepth) return weight_or_depth;
    return ptx::quick_exp(-alpha *
                          distance(p.depth.known(centre_depth), p.depth.known(weight_or_depth)));
  }
};

// A lane's vector of one chunk holds this many taps.
template <typename T>
constexpr int kLaneTaps = kPerVector<T> / kStemChannels;

// A quad's lanes take adjacent taps. This is where their tap number `index` in a chunk starts.
template <typename T>
DACONV_DEVICE int first_quad_tap(int chunk, int index) {
  return (chunk * kLaneTaps<T> + index) * kQuad;
}

inline FilterLayout stem_layout(FilterUse use, const ConvShape& shape) {
  return {use, true, Sm80::kRowBytes, kStemColumns, {1, 1, shape.in_channels, shape.out_channels}};
}

// Each block keeps one column tile of the filter, and its warps take slab after slab.
class StemBlock {
 public:
  template <typename T>
  static constexpr int kPerMultiprocessor = sizeof(T) == 2 ? 3 : 2;

  template <typename T>
  static Grid grid(const Gpu& gpu, const Stem& stem, const Filter& filter) {
    const int needed = ceil_div(stem.sweep.pixels(), kStemWarps * kSlabPixels);
    const int resident =
        std::max(kPerMultiprocessor<T> * gpu.multiprocessors / filter.column_tiles(), 1);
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
      ptx::copy_vector(filter_memory + offset,
                       filter.tiles + int64_t{column_tile} * bytes + offset);
    }
    ptx::wait_for_copies();
    __syncthreads();
  }

  uint32_t filter_memory = tile_memory();
  int column_tile, first_pixel, pixel_step;
};

}  // namespace daconv
