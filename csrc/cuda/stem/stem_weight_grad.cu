// Each warp takes 64 output channels, 8 taps and a share of the pixels. The lanes of quad g load
// output channels 8g to 8g + 7 and tap g. One more tap, whose input is 1, gives the bias gradient.
#include "cuda/kernels.h"
#include "cuda/reduce.h"
#include "cuda/stem/stem.cuh"

namespace daconv {
namespace {

constexpr int kWarpTaps = 8;
constexpr int kQuadOutputs = 8;
constexpr int kWarps = 4;
constexpr int kBlocksPerMultiprocessor = 3;
constexpr int kLaneBytes = 8;  // of depth, in one product

struct StemWeightGrad {
  Stem stem;
  Pixels grad_pixels;
  View grad_planes;  // used instead under kPlanes
  int out_channels, splits;
  Divider by_tap_sets, by_column_tiles, by_area;
  float* slices;  // (split, output, tap and one more, kStemChannels)
};

template <typename T>
constexpr int kLanePixels = kLaneBytes / static_cast<int>(sizeof(T));

using GradFragments = Fragment[kQuadOutputs / 2];

// Element `index` of two pixels' words, in one word. TF32 has room for the first only.
template <typename T>
DACONV_DEVICE uint32_t interleave(const uint32_t* first, const uint32_t* second, int index) {
  if constexpr (sizeof(T) == 2) {
    return __byte_perm(first[index / 2], second[index / 2], index % 2 == 0 ? 0x5410 : 0x7632);
  } else {
    return first[index];
  }
}

template <typename T, bool kPlanes>
DACONV_DEVICE const T* grad_at(const StemWeightGrad& p, int pixel, int output) {
  if (!kPlanes) return reinterpret_cast<const T*>(pixel_at(p.grad_pixels, pixel)) + output;
  const int within = p.by_area.peel(pixel);
  return p.grad_planes.at<T>(pixel, output, 0, 0) + within;
}

// The lane's kLanePixels pixels from `pixel` on, by its kQuadOutputs channels from `output` on.
template <typename T, bool kPlanes>
DACONV_DEVICE void load_grads(GradFragments& to, const StemWeightGrad& p, int pixel, int output) {
  const int pixels = p.stem.sweep.pixels();
  if constexpr (kPlanes) {
    const T* from = grad_at<T, true>(p, pixel, output);
#pragma unroll
    for (int i = 0; i < kQuadOutputs; ++i, from += p.grad_planes.c) {
      const auto words = ptx::load_if<uint2>(pixel < pixels && output + i < p.out_channels, from);
      to[i / 2][i % 2] = words.x;
      to[i / 2][2 + i % 2] = words.y;
    }
  } else {
#pragma unroll
    for (int first = 0; first < kQuadOutputs; first += kPerVector<T>) {
      Words words[kLanePixels<T>];
#pragma unroll
      for (int i = 0; i < kLanePixels<T>; ++i) {
        words[i] = ptx::load_if<Words>(pixel + i < pixels && output + first < p.out_channels,
                                       grad_at<T, false>(p, pixel + i, output + first));
      }
#pragma unroll
      for (int i = 0; i < 2 * kPerVector<T>; ++i) {
        const Words* const half = words + i % 2 * kPerWord<T>;
        const int own = first + i / 2;
        to[own / 2][i % 2 * 2 + own % 2] =
            interleave<T>(half[0].at, half[kPerWord<T> - 1].at, i / 2);
      }
    }
  }
}

// A warp has too few loads in flight to hide the latency of memory, but enough for that of L2.
template <typename T, bool kPlanes>
DACONV_DEVICE void prefetch_grads(const StemWeightGrad& p, int first_pixel, int first_output) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int pixel = first_pixel + (kPlanes ? 0 : lane_index());
    const int output = first_output + half * kWarp + (kPlanes ? lane_index() : 0);
    if (pixel < p.stem.sweep.pixels() && output < p.out_channels) {
      ptx::prefetch(grad_at<T, kPlanes>(p, pixel, output));
    }
  }
}

template <typename T, bool kFromDepth, bool kPlanes>
__global__ __launch_bounds__(kWarps* kWarp, kBlocksPerMultiprocessor) void stem_weight_grad_kernel(
    const __grid_constant__ StemWeightGrad p) {
  if constexpr (kCompilingSm80) {
    using Input = StemInput<T, kFromDepth>;
    await_earlier_kernels();
    const Sweep& sweep = p.stem.sweep;
    int split = blockIdx.x * kWarps + uniform_warp_index();
    const int first_tap = p.by_tap_sets.peel(split) * kWarpTaps;
    const int tile_output = p.by_column_tiles.peel(split) * kStemColumns;
    const int first_output = tile_output + quad_index() * kQuadOutputs;
    if (split >= p.splits) return;
    const StemPlace tap = stem_tap(p.stem, first_tap + quad_index());
    const bool for_bias = first_tap + quad_index() == sweep.taps;
    const float alpha = p.stem.depth.alpha();

    StemPlace next_window = stem_window<kFromDepth>(p.stem, split * kWarp + lane_index());
    float sums[kQuadOutputs / 2][kStemChannels][4] = {};
    for (int first = split * kWarp; first < sweep.pixels(); first += p.splits * kWarp) {
      if (first_tap == 0) prefetch_grads<T, kPlanes>(p, first + 2 * p.splits * kWarp, tile_output);
      const StemPlace lanes_window = next_window;
      next_window = stem_window<kFromDepth>(p.stem, first + p.splits * kWarp + lane_index());
#pragma unroll 2
      for (int done = 0; done < kWarp; done += kQuad * kLanePixels<T>) {
        const int own = done + quad_lane() * kLanePixels<T>;
        StemPlace windows[kLanePixels<T>];
#pragma unroll
        for (int i = 0; i < kLanePixels<T>; ++i)
          windows[i] = window_of_lane<kFromDepth>(lanes_window, own + i);
        GradFragments grads;
        load_grads<T, kPlanes>(grads, p, first + own, first_output);
        Input inputs[kLanePixels<T>];
#pragma unroll
        for (int i = 0; i < kLanePixels<T>; ++i) inputs[i].load(p.stem, windows[i], tap);
        uint32_t factors[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const Input* const pair = inputs + half * kPerWord<T>;
          factors[half] = factor_word<T>(pair[0].weight(p.stem, alpha),
                                         pair[kPerWord<T> - 1].weight(p.stem, alpha));
        }
#pragma unroll
        for (int i = 0; i < 2 * kQuadOutputs; ++i)
          grads[i / 4][i % 4] = rounded<T>(grads[i / 4][i % 4]);
#pragma unroll
        for (int channel = 0; channel < kStemChannels; ++channel) {
          uint32_t words[2];
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            const Input* const pair = inputs + half * kPerWord<T>;
            words[half] =
                scaled<T>(interleave<T>(pair[0].words.at, pair[kPerWord<T> - 1].words.at, channel),
                          factors[half]);
            if (channel == 0 && for_bias) words[half] = factor_word<T>(1, 1);
          }
#pragma unroll
          for (int i = 0; i < kQuadOutputs / 2; ++i) {
            ptx::mma<T>(sums[i][channel], grads[i], words[0], words[1]);
          }
        }
      }
    }

#pragma unroll
    for (int i = 0; i < 2 * kQuadOutputs; ++i) {
      const int output = first_output + i / 2;
      const int own_tap = first_tap + 2 * quad_lane() + i % 2;
      if (output >= p.out_channels || own_tap > sweep.taps) continue;
      float values[kStemChannels];
#pragma unroll
      for (int c = 0; c < kStemChannels; ++c) values[c] = sums[i / 4][c][i % 4];
      const int64_t place = (int64_t{split} * p.out_channels + output) * (sweep.taps + 1) + own_tap;
      store_vector(p.slices + place * kStemChannels, values);
    }
  }
}

template <typename T, bool kFromDepth>
auto kernel_for(bool planes) {
  return planes ? stem_weight_grad_kernel<T, kFromDepth, true>
                : stem_weight_grad_kernel<T, kFromDepth, false>;
}

}  // namespace

bool stem_reads_planes(const ConvGradArgs& args) {
  const View& view = args.grad_output;
  const Extent extent = output_extent(args.shape);
  const int area = extent.height * extent.width;
  // A plane is to be read as a pixel's channels would be.
  return view.x == 1 && view.y == extent.width &&
         has_runs({view.data, view.n, 1, view.c, 0}, {extent.batch, area, extent.channels, 1},
                  args.shape.dtype, kLaneBytes / element_bytes(args.shape.dtype));
}

void stem_weight_grad(const Gpu& gpu, const ConvGradArgs& args, const Pixels& input,
                      const Pixels& grad_output) {
  constexpr int kFewestPixels = 128;  // for each split, so that slices stay small beside the input
  const ConvShape& shape = args.shape;
  const int taps = shape.geometry.taps();
  const int tap_sets = ceil_div(taps + 1, kWarpTaps);
  const int column_tiles = ceil_div(shape.out_channels, kStemColumns);
  const int resident_warps = kBlocksPerMultiprocessor * kWarps * gpu.multiprocessors;
  const int splits = std::clamp(resident_warps / (tap_sets * column_tiles), 1,
                                ceil_div(shape.geometry.out_pixels(), kFewestPixels));
  const int per_output = (taps + 1) * kStemChannels;
  const int64_t size = int64_t{per_output} * shape.out_channels;
  const Scratch slices(gpu, splits * size * int64_t{sizeof(float)});
  const StemWeightGrad params{{shape.geometry, input, args.taps, args.similarity},
                              grad_output,
                              args.grad_output,
                              shape.out_channels,
                              splits,
                              Divider(tap_sets),
                              Divider(column_tiles),
                              Divider(shape.geometry.out_area()),
                              slices.as<float>()};
  const Grid grid{ceil_div(splits * tap_sets * column_tiles, kWarps), kWarps * kWarp};
  const bool planes = grad_output.data == nullptr;
  with_tensor_core_type(shape.dtype, [&](auto type) {
    using T = decltype(type);
    launch(gpu, args.taps ? kernel_for<T, false>(planes) : kernel_for<T, true>(planes), grid,
           params);
  });
  sum_parameter_grads(gpu, args, {params.slices, splits, size, per_output, kStemChannels, 1},
                      {params.slices + taps * kStemChannels, splits, size, per_output, 0, 0});
}

}  // namespace daconv
