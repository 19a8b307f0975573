// What the depth bias's kernels read: depth under the windows, the weight, and images.
#pragma once

#include <algorithm>

#include "bias_rules.h"
#include "cuda/bias/bias_kernels.h"
#include "cuda/ptx/global.cuh"
#include "cuda/runtime/divider.h"

namespace daconv {

// The gradients take this many taps at a time.
constexpr int kSetTaps = 8;

// A place in a depth map, or a step in it. Outside the map the offset may wrap round.
struct alignas(kVectorBytes) Place {
  int y, x;
  unsigned offset;

  DACONV_DEVICE Place operator+(const Place& step) const {
    return {y + step.y, x + step.x, offset + step.offset};
  }
};

// Pixels are numbered within their sample, and no tile spans two samples.
struct Surface {
  DepthBias bias;
  SideTaps taps;
  int area, tile_pixels, tiles;
  Divider by_width, by_kernel_width, by_sample_tiles;

  Surface(const DepthBias& of, int pixels)
      : bias(of),
        taps(of.geometry),
        area(of.geometry.out_area()),
        tile_pixels(pixels),
        tiles(of.geometry.batch * ceil_div(area, pixels)),
        by_width(of.geometry.x.out),
        by_kernel_width(of.geometry.x.kernel),
        by_sample_tiles(ceil_div(area, pixels)) {}

  struct Tile {
    int sample, first_pixel;
  };

  // One past the last has no pixels.
  DACONV_DEVICE Tile tile(int index) const {
    if (index >= tiles) return {0, area};
    const int within = by_sample_tiles.peel(index);
    return {index, within * tile_pixels};
  }

  // A window's first tap. All taps of a pixel past the last lie outside.
  DACONV_DEVICE Place window(int pixel) const {
    const bool exists = pixel < area;
    const int x = by_width.peel(pixel);
    const Place first = place(bias.geometry.y.tap(pixel, 0), bias.geometry.x.tap(x, 0));
    return {first.y, exists ? first.x : kNowhere, first.offset};
  }

  DACONV_DEVICE Place to_centre() const {
    const Geometry& g = bias.geometry;
    return place(g.y.centre(0) - g.y.tap(0, 0), g.x.centre(0) - g.x.tap(0, 0));
  }

  // A side tap past the last lies outside.
  DACONV_DEVICE Place to_tap(int side_tap) const {
    int row = taps[side_tap];
    const int column = by_kernel_width.peel(row);
    const Place step = place(row * bias.geometry.y.dilation, column * bias.geometry.x.dilation);
    return {side_tap < taps.count ? step.y : kNowhere, step.x, step.offset};
  }

  // As it is stored, and 0 outside.
  template <typename Number>
  DACONV_DEVICE Number load_depth(int sample, const Place& at) const {
    const bool inside = bias.geometry.y.inside(at.y) & bias.geometry.x.inside(at.x);
    const Number* const first = static_cast<const Number*>(bias.depth.data) + sample * bias.depth.n;
    return ptx::load_if<Number>(inside, ptx::advanced(first, static_cast<int>(at.offset)));
  }

  // `Weight` is the type that these are stored in. Past the last channel or tap they are 0.
  template <typename Weight>
  DACONV_DEVICE Real<Weight> load_gain(int channel) const {
    const bool is_given = bias.gain != nullptr;
    const Weight* const from = static_cast<const Weight*>(bias.gain) + channel;
    return load_wide(is_given & (channel < bias.channels), from) + (is_given ? 0 : 1);
  }

  template <typename Weight>
  DACONV_DEVICE void load_weights(Real<Weight> (&to)[kFeatures], int channel, int side_tap) const {
    int row = taps[side_tap];
    const int column = by_kernel_width.peel(row);
    const bool exists = (channel < bias.channels) & (side_tap < taps.count);
    const Weight* from = bias.weight.at<Weight>(channel, 0, row, column);
#pragma unroll
    for (int b = 0; b < kFeatures; ++b, from += bias.weight.c) to[b] = load_wide(exists, from);
  }

  [[nodiscard]] DACONV_HOST_DEVICE int sets() const { return ceil_div(taps.count, kSetTaps); }
  [[nodiscard]] DACONV_HOST_DEVICE int64_t slice_size() const {
    return int64_t{bias.channels} * taps.count * kFeatures;
  }

 private:
  // Far enough outside that no step of up to kMaxCount brings it back.
  static constexpr int kNowhere = -(1 << 30);

  DACONV_DEVICE Place place(int y, int x) const {
    const auto times = [](int count, int64_t stride) {
      return static_cast<unsigned>(count) * static_cast<unsigned>(stride);
    };
    return {y, x, times(y, bias.depth.y) + times(x, bias.depth.x)};
  }

  template <typename Weight>
  static DACONV_DEVICE Real<Weight> load_wide(bool exists, const Weight* from) {
    if constexpr (sizeof(Weight) == 2) {
      const uint32_t bits = ptx::load_bits_if(exists, from);
      return unpack<Weight>(&bits, 0);
    } else {
      return ptx::load_if<Weight>(exists, from);
    }
  }
};

// Calls `run` with a value of the type in which weight and gain are stored beside images of T.
template <typename T, typename Function>
DACONV_DEVICE void with_weight_type(const DepthBias& bias, const Function& run) {
  if (sizeof(T) == 2 && bias.weight_dtype == bias.dtype) return run(T{});
  run(Real<T>{});
}

// Whether pixels are adjacent in memory, as in NCHW, rather than channels.
DACONV_HOST_DEVICE bool is_planar(const View& image) { return image.x == 1; }

// Whether the image can be read in aligned vectors, along its pixels or else its channels.
inline bool has_vectors(const View& image, const DepthBias& bias, bool planar) {
  const int size = kVectorBytes / element_bytes(bias.dtype);
  const int count = planar ? bias.geometry.out_area() : bias.channels;
  return (planar ? image.x : image.c) == 1 && count % size == 0 &&
         (planar ? image.c : image.x) % size == 0 && image.n % size == 0 &&
         reinterpret_cast<uintptr_t>(image.data) % kVectorBytes == 0;
}

// The element so many channels and pixels on. Constants make each step one instruction.
template <typename T>
DACONV_DEVICE T* further(T* from, const View& image, int channels, int pixels) {
  const T* moved = from;
  if (channels != 0) moved = ptx::advanced(moved, static_cast<int>(image.c), channels * sizeof(T));
  if (pixels != 0) moved = ptx::advanced(moved, static_cast<int>(image.x), pixels * sizeof(T));
  return const_cast<T*>(moved);
}

// Calls run.operator()<T, kPlanar, kVectors>() for a type that tensor cores take.
template <typename Function>
void with_image_layout(DType dtype, bool planar, bool vectors, const Function& run) {
  with_tensor_core_type(dtype, [&]<typename T>(T /*type*/) {
    if (planar && vectors) return run.template operator()<T, true, true>();
    if (planar) return run.template operator()<T, true, false>();
    if (vectors) return run.template operator()<T, false, true>();
    run.template operator()<T, false, false>();
  });
}

// Room for as many splits of the tiles as fill the GPU, if each takes `blocks` blocks.
inline BiasSlices make_slices(const Gpu& gpu, const Surface& surface, int64_t blocks, int residents,
                              int fewest_tiles) {
  const auto count = static_cast<int>(std::clamp<int64_t>(
      int64_t{residents} * gpu.multiprocessors / blocks, 1, ceil_div(surface.tiles, fewest_tiles)));
  const int bytes = std::max(element_bytes(surface.bias.dtype), element_bytes(DType::kFloat32));
  return {Scratch(gpu, count * surface.slice_size() * bytes), count};
}

}  // namespace daconv
