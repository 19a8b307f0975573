// The depth bias without tensor cores, and its gradient in depth. Each kernel is one product among
// three tiles in shared memory: weights, features, and an image. The block's threads form a square,
// and each takes every 16th row and column of the result.
#include "cuda/bias/surface.cuh"

namespace daconv {
namespace {

constexpr int kSide = 16;
constexpr int kPixels = 64, kChannels = 32, kSetFeatures = kSetTaps * kFeatures;
constexpr int kResidents = 4;  // blocks on each multiprocessor

struct BiasTiles {
  Surface surface;
  View image, output;
  void* result;  // slices, or the table
  Divider by_sets, by_column_tiles;
  int splits;

  BiasTiles(const DepthBias& bias, const View& from)
      : surface(bias, kPixels),
        image(from),
        output{},
        result(nullptr),
        by_sets(std::max(surface.sets(), 1)),
        by_column_tiles(ceil_div(bias.channels, kChannels)),
        splits(0) {}
};

// The spare column spreads a column over the banks.
template <typename T, int kRows, int kColumns>
using Matrix = Real<T>[kRows][kColumns + 1];

template <typename Number, int kRows, int kColumns>
struct Product {
  Number sums[kRows / kSide][kColumns / kSide] = {};

  // Calls visit(row, column, the thread's sum there).
  template <typename Visit>
  DACONV_DEVICE void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kRows / kSide; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / kSide; ++j) {
        visit(i * kSide + threadIdx.x / kSide, j * kSide + threadIdx.x % kSide, sums[i][j]);
      }
    }
  }

  // `term(row, column, k)` reads tiles that were just written, and may be written again after this.
  template <typename Term>
  DACONV_DEVICE void add(int inner, const Term& term) {
    __syncthreads();
#pragma unroll 8
    for (int k = 0; k < inner; ++k) {
      for_each([&](int row, int column, Number& sum) { sum += term(row, column, k); });
    }
    __syncthreads();
  }
};

// Calls visit(channel, pixel, its address or null), with adjacent threads on adjacent elements.
template <typename T, typename Visit>
DACONV_DEVICE void for_each_element(const Surface& surface, const View& image,
                                    const Surface::Tile& tile, int first_channel,
                                    const Visit& visit) {
#pragma unroll 4
  for (int i = threadIdx.x; i < kChannels * kPixels; i += kBlock) {
    const int channel = is_planar(image) ? i / kPixels : i % kChannels;
    const int pixel = is_planar(image) ? i % kPixels : i / kChannels;
    const int c = first_channel + channel, x = tile.first_pixel + pixel;
    const bool exists = c < surface.bias.channels && x < surface.area;
    visit(channel, pixel, exists ? image.at<T>(tile.sample, c, 0, x) : nullptr);
  }
}

template <typename T>
DACONV_DEVICE void load_image(Matrix<T, kChannels, kPixels>& to, const BiasTiles& p,
                              const Surface::Tile& tile, int first_channel) {
  for_each_element<T>(p.surface, p.image, tile, first_channel, [&](int c, int x, const T* from) {
    to[c][x] = widen(ptx::load_if<T>(from != nullptr, from));
  });
}

template <typename T>
DACONV_DEVICE void load_weights(Matrix<T, kChannels, kSetFeatures>& to, const Surface& surface,
                                int first_channel, int set) {
  static_assert(kChannels * kSetTaps == kBlock);
  const int channel = threadIdx.x / kSetTaps, tap = threadIdx.x % kSetTaps;
  with_weight_type<T>(surface.bias, [&]<typename Weight>(Weight /*type*/) {
    Real<T> values[kFeatures];
    const Real<T> gain = surface.load_gain<Weight>(first_channel + channel);
    surface.load_weights<Weight>(values, first_channel + channel, set * kSetTaps + tap);
#pragma unroll
    for (int b = 0; b < kFeatures; ++b) to[channel][tap * kFeatures + b] = gain * values[b];
  });
}

// Calls visit(tap of the set, pixel, known depth at the centre, and at the tap).
template <typename Number, typename Visit>
DACONV_DEVICE void for_each_step(const Surface& surface, const Surface::Tile& tile, int set,
                                 const Visit& visit) {
  const int pixel = threadIdx.x % kPixels;
  const Place window = surface.window(tile.first_pixel + pixel);
  const auto depth_at = [&](const Place& step) {
    return positive_or_nan(surface.load_depth<Number>(tile.sample, window + step),
                           static_cast<Number>(surface.bias.missing));
  };
  const Number centre = depth_at(surface.to_centre());
#pragma unroll 1
  for (int tap = threadIdx.x / kPixels; tap < kSetTaps; tap += kBlock / kPixels) {
    visit(tap, pixel, centre, depth_at(surface.to_tap(set * kSetTaps + tap)));
  }
}

template <typename T>
DACONV_DEVICE void fill_features(Matrix<T, kSetFeatures, kPixels>& to, const Surface& surface,
                                 const Surface::Tile& tile, int set) {
  for_each_step<Real<T>>(surface, tile, set, [&](int tap, int x, Real<T> centre, Real<T> depth) {
    const Rises<Real<T>> rises(centre, depth);
#pragma unroll
    for (int b = 0; b < kFeatures; ++b) {
      to[tap * kFeatures + b][x] = feature(b, centre, depth, rises.slow, rises.quick);
    }
  });
}

template <typename T>
__global__ __launch_bounds__(kBlock) void bias_tile_kernel(const __grid_constant__ BiasTiles p) {
  __shared__ Matrix<T, kChannels, kSetFeatures> weights;
  __shared__ Matrix<T, kSetFeatures, kPixels> features;
  __shared__ Matrix<T, kChannels, kPixels> image;
  int block = blockIdx.x;
  const int first_channel = p.by_column_tiles.peel(block) * kChannels;
  const Surface::Tile tile = p.surface.tile(block);
  await_earlier_kernels();

  load_image<T>(image, p, tile, first_channel);
  Product<Real<T>, kChannels, kPixels> product;
  for (int set = 0; set < p.by_sets.divisor(); ++set) {
    load_weights<T>(weights, p.surface, first_channel, set);
    fill_features<T>(features, p.surface, tile, set);
    product.add(kSetFeatures, [&](int c, int x, int k) { return weights[c][k] * features[k][x]; });
  }
  product.for_each([&](int c, int x, Real<T> sum) { image[c][x] += sum; });
  __syncthreads();
  for_each_element<T>(p.surface, p.output, tile, first_channel, [&](int c, int x, T* to) {
    if (to) *to = narrow<T>(image[c][x]);
  });
}

template <typename T>
__global__ __launch_bounds__(kBlock) void bias_slice_kernel(const __grid_constant__ BiasTiles p) {
  __shared__ Matrix<T, kSetFeatures, kPixels> features;
  __shared__ Matrix<T, kChannels, kPixels> grad;
  const Surface& surface = p.surface;
  int split = blockIdx.x;
  const int set = p.by_sets.peel(split);
  const int first_channel = p.by_column_tiles.peel(split) * kChannels;
  await_earlier_kernels();

  Product<Real<T>, kChannels, kSetFeatures> product;
  for (int index = split; index < surface.tiles; index += p.splits) {
    load_image<T>(grad, p, surface.tile(index), first_channel);
    fill_features<T>(features, surface, surface.tile(index), set);
    product.add(kPixels, [&](int c, int k, int x) { return grad[c][x] * features[k][x]; });
  }
  Real<T>* const slice = static_cast<Real<T>*>(p.result) + split * surface.slice_size();
  product.for_each([&](int c, int k, Real<T> sum) {
    const int channel = first_channel + c, feature = set * kSetFeatures + k;
    const int row = surface.taps.count * kFeatures;
    if (channel < surface.bias.channels && feature < row) slice[channel * row + feature] = sum;
  });
}

template <typename T>
__global__ __launch_bounds__(kBlock) void bias_step_kernel(const __grid_constant__ BiasTiles p) {
  using Number = Real<T>;
  __shared__ Matrix<T, kChannels, kSetFeatures> weights;
  __shared__ Matrix<T, kSetFeatures, kPixels> feature_grads;
  __shared__ Matrix<T, kChannels, kPixels> grad;
  const Surface& surface = p.surface;
  int block = blockIdx.x;
  const int set = p.by_sets.peel(block);
  const Surface::Tile tile = surface.tile(block);
  await_earlier_kernels();

  Product<Number, kSetFeatures, kPixels> product;
  for (int first_channel = 0; first_channel < surface.bias.channels; first_channel += kChannels) {
    load_image<T>(grad, p, tile, first_channel);
    load_weights<T>(weights, surface, first_channel, set);
    product.add(kChannels, [&](int k, int x, int c) { return weights[c][k] * grad[c][x]; });
  }
  product.for_each([&](int k, int x, Number sum) { feature_grads[k][x] = sum; });
  __syncthreads();
  const int taps = surface.bias.geometry.taps();
  Number* const table = static_cast<Number*>(p.result) +
                        int64_t{tile.sample} * taps * surface.area + tile.first_pixel;
  for_each_step<Number>(surface, tile, set, [&](int tap, int x, Number centre, Number depth) {
    const int side_tap = set * kSetTaps + tap;
    if (tile.first_pixel + x >= surface.area) return;
    if (side_tap == 0 && surface.taps.centre < taps) {
      table[int64_t{surface.taps.centre} * surface.area + x] = 0;
    }
    if (side_tap >= surface.taps.count) return;
    table[int64_t{surface.taps[side_tap]} * surface.area + x] =
        step_gradient(centre, depth, &feature_grads[tap * kFeatures][x], kPixels + 1);
  });
}

}  // namespace

void add_bias_in_tiles(const Gpu& gpu, const DepthBiasArgs& args) {
  BiasTiles params(args.bias, args.input);
  params.output = args.output;
  const Grid grid{int64_t{params.surface.tiles} * params.by_column_tiles.divisor(), kBlock};
  with_type(args.bias.dtype,
            [&]<typename T>(T /*type*/) { launch(gpu, bias_tile_kernel<T>, grid, params); });
}

BiasSlices bias_slices_in_tiles(const Gpu& gpu, const DepthBiasGradArgs& args) {
  BiasTiles params(args.bias, args.grad_output);
  const int64_t kinds = int64_t{params.by_sets.divisor()} * params.by_column_tiles.divisor();
  const BiasSlices slices = make_slices(gpu, params.surface, kinds, kResidents, 1);
  params.result = slices.memory.as<void>();
  params.splits = slices.count;
  with_type(args.bias.dtype, [&]<typename T>(T /*type*/) {
    launch(gpu, bias_slice_kernel<T>, {kinds * slices.count, kBlock}, params);
  });
  return slices;
}

void bias_step_grads(const Gpu& gpu, const DepthBiasGradArgs& args) {
  BiasTiles params(args.bias, args.grad_output);
  params.result = args.grad_steps;
  const Grid grid{int64_t{params.surface.tiles} * params.by_sets.divisor(), kBlock};
  with_type(args.bias.dtype,
            [&]<typename T>(T /*type*/) { launch(gpu, bias_step_kernel<T>, grid, params); });
}

}  // namespace daconv
