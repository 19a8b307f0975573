// The depth bias's weight gradient on tensor cores, as a product over pixels. A block takes eight
// taps and 128 bytes of channels, and its warps take tile after tile of pixels.
//
// With V elements in a vector, lane (g, q) holds a square of grad_output: the g-th V channels of
// the q-th V pixels. It works out the features of tap g for the same pixels.
#include "cuda/bias/quick_step.cuh"
#include "cuda/bias/surface.cuh"
#include "cuda/mma/fragments.cuh"

namespace daconv {
namespace {

constexpr int kWarps = 4;
constexpr int kResidents = 3;  // blocks on each multiprocessor
constexpr int kVectorWords = kVectorBytes / kWordBytes;
constexpr uint32_t kLowHalves = 0x5410, kHighHalves = 0x7632;  // of two words, for __byte_perm

struct BiasWeightGrad {
  Surface surface;
  View grad_output;
  float missing;
  float* slices;
  Divider by_sets, by_column_tiles;
  int tile_step;
};

template <typename T, bool kPlanar, bool kVectors>
class GradSquare {
 public:
  static constexpr int kSize = kPerVector<T>;

  DACONV_DEVICE GradSquare(const BiasWeightGrad& p, int sample, int channel, int pixel) {
    const View& image = p.grad_output;
    const T* const first = image.at<T>(sample, channel, 0, pixel);
    const auto exists = [&](int channels, int pixels) {
      return (channels < p.surface.bias.channels - channel) & (pixels < p.surface.area - pixel);
    };
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if constexpr (kVectors) {
        const int channels = kPlanar ? i : 0, pixels = kPlanar ? 0 : i;
        lines_[i] =
            ptx::load_if<Words>(exists(channels, pixels), further(first, image, channels, pixels));
      } else {
#pragma unroll
        for (int j = 0; j < kSize; ++j) {
          lines_[i].at[j] = ptx::load_bits_if(exists(i, j), further(first, image, i, j));
        }
      }
    }
  }

  // A word of one channel's pixels.
  DACONV_DEVICE uint32_t word(int channel, int index) const {
    if constexpr (sizeof(T) == 4) {
      return rounded<T>(kVectors && !kPlanar ? lines_[index].at[channel]
                                             : lines_[channel].at[index]);
    } else if constexpr (!kVectors) {
      return __byte_perm(lines_[channel].at[2 * index], lines_[channel].at[2 * index + 1],
                         kLowHalves);
    } else if constexpr (kPlanar) {
      return lines_[channel].at[index];
    } else {
      return __byte_perm(lines_[2 * index].at[channel / 2], lines_[2 * index + 1].at[channel / 2],
                         channel % 2 == 0 ? kLowHalves : kHighHalves);
    }
  }

 private:
  Vector<uint32_t, kVectors ? kVectorWords : kSize> lines_[kSize];
};

// One word for each feature, for each pair of pixels or, in TF32, each pixel.
template <typename T>
DACONV_DEVICE void own_features(uint32_t (&words)[kFeatures][kVectorWords], const BiasWeightGrad& p,
                                const Surface::Tile& tile, const Place& to_tap) {
  constexpr int kSize = kPerVector<T>;
  const Surface& surface = p.surface;
  // Each lane finds one window, and shares it.
  const Place window = surface.window(tile.first_pixel + lane_index());
  const float stored = surface.load_depth<float>(tile.sample, window + surface.to_centre());
  const auto shared = [](auto value, int i) {
    return __shfl_sync(kAllLanes, value, quad_lane() * kSize + i);
  };
  float depths[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    const Place first{shared(window.y, i), shared(window.x, i), shared(window.offset, i)};
    depths[i] = surface.load_depth<float>(tile.sample, first + to_tap);
  }
  const float centre = quartered_depth(stored, p.missing);
  const auto step_of = [&](int i) {
    return quick_step(shared(centre, i), quartered_depth(depths[i], p.missing));
  };
#pragma unroll
  for (int word = 0; word < kVectorWords; ++word) {
    const QuickStep first = step_of(word * kPerWord<T>);
    const QuickStep second = sizeof(T) == 2 ? step_of((2 * word + 1) % kSize) : first;
    const uint32_t nearer = __byte_perm(first.is_nearer, second.is_nearer, kLowHalves);
    const uint32_t slow = rounded<T>(factor_word<T>(first.slow, second.slow));
    const uint32_t quick = rounded<T>(factor_word<T>(first.quick, second.quick));
    words[0][word] = slow & nearer;
    words[1][word] = slow & ~nearer;
    words[2][word] = quick & nearer;
    words[3][word] = quick & ~nearer;
  }
}

// Adds up the block's warps. Sum i of a pair of channels is of channel i / 2 and tap 2q + i % 2.
template <int kPairs>
DACONV_DEVICE void store_slice(const float (&sums)[kPairs][kFeatures][4], const BiasWeightGrad& p,
                               int split, int channel, int first_tap) {
  using Tap = Vector<float, kFeatures>;
  __shared__ Tap parts[kWarps][4 * kPairs][kWarp];
#pragma unroll
  for (int i = 0; i < 4 * kPairs; ++i) {
    const auto& pair = sums[i / 4];
    parts[warp_index()][i][lane_index()] = {pair[0][i % 4], pair[1][i % 4], pair[2][i % 4],
                                            pair[3][i % 4]};
  }
  __syncthreads();
  const Surface& surface = p.surface;
  Tap* const slice = reinterpret_cast<Tap*>(p.slices + split * surface.slice_size());
#pragma unroll
  for (int pair = 0; pair < kPairs; ++pair) {
    const int i = 4 * pair + warp_index();
    Tap total = parts[0][i][lane_index()];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) {
      const Tap part = parts[warp][i][lane_index()];
#pragma unroll
      for (int b = 0; b < kFeatures; ++b) total.at[b] += part.at[b];
    }
    const int own = channel + i / 2, tap = first_tap + 2 * quad_lane() + i % 2;
    if (own < surface.bias.channels && tap < surface.taps.count) {
      slice[own * surface.taps.count + tap] = total;
    }
  }
}

template <typename T, bool kPlanar, bool kVectors>
__global__ __launch_bounds__(
    kWarps* kWarp,
    kVectors
        ? kResidents
        : kResidents - 1) void bias_weight_grad_kernel(const __grid_constant__ BiasWeightGrad p) {
  if constexpr (kCompilingSm80) {
    constexpr int kSize = kPerVector<T>;
    int split = blockIdx.x;
    const int first_tap = p.by_sets.peel(split) * kSetTaps;
    const int channel = (p.by_column_tiles.peel(split) * (kWarp / kQuad) + quad_index()) * kSize;
    const Place to_tap = p.surface.to_tap(first_tap + quad_index());
    await_earlier_kernels();

    float sums[kSize / 2][kFeatures][4] = {};
#pragma unroll 1
    for (int index = split * kWarps + uniform_warp_index(); index < p.surface.tiles;
         index += p.tile_step) {
      const Surface::Tile tile = p.surface.tile(index);
      const GradSquare<T, kPlanar, kVectors> grad(p, tile.sample, channel,
                                                  tile.first_pixel + quad_lane() * kSize);
      uint32_t features[kFeatures][kVectorWords];
      own_features<T>(features, p, tile, to_tap);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        const int word = i / (kSize / 2) * 2, own = i % (kSize / 2) * 2;
        const Fragment a = {grad.word(own, word), grad.word(own + 1, word),
                            grad.word(own, word + 1), grad.word(own + 1, word + 1)};
#pragma unroll
        for (int b = 0; b < kFeatures; ++b) {
          ptx::mma<T>(sums[own / 2][b], a, features[b][word], features[b][word + 1]);
        }
      }
    }
    store_slice(sums, p, split, channel, first_tap);
  }
}

}  // namespace

BiasSlices bias_slices_on_tensor_cores(const Gpu& gpu, const DepthBiasGradArgs& args) {
  const DepthBias& bias = args.bias;
  const int bytes = element_bytes(bias.dtype);
  const bool planar = is_planar(args.grad_output);
  const bool vectors = has_vectors(args.grad_output, bias, planar);
  const Surface surface(bias, kQuad * kVectorBytes / bytes);
  const int column_tiles = ceil_div(bias.channels, kLineBytes / bytes);
  const int64_t kinds = int64_t{surface.sets()} * column_tiles;
  const BiasSlices slices =
      make_slices(gpu, surface, kinds, vectors ? kResidents : kResidents - 1, 2 * kWarps);
  const BiasWeightGrad params{surface,
                              args.grad_output,
                              static_cast<float>(bias.missing),
                              slices.memory.as<float>(),
                              Divider(surface.sets()),
                              Divider(column_tiles),
                              slices.count * kWarps};
  with_image_layout(bias.dtype, planar, vectors, [&]<typename T, bool kPlanar, bool kVectors> {
    // Element by element, the layout makes no difference.
    launch(gpu, bias_weight_grad_kernel < T, kPlanar && kVectors, kVectors >,
           {kinds * slices.count, kWarps * kWarp}, params);
  });
  return slices;
}

}  // namespace daconv
