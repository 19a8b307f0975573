// Each warp takes 64 output channels, 8 taps and a share of the pixels. The lanes of quad g load
// output channels 8g to 8g + 7 and tap g. One more tap, whose input is 1, gives the bias gradient.
#include "cuda/kernels.h"
#include "cuda/reduce.h"
#include "cuda/stem/stem.cuh"

namespace daconv {
namespace {

constexpr int kWarpTaps = 8;
constexpr int kQuadOutputs = 8;
constexpr int kBlocksPerMultiprocessor = 2;

struct StemWeightGrad {
  Stem stem;
  Pixels grad_output;
  int out_channels, splits;
  Divider by_tap_sets, by_column_tiles;
  float* slices;  // (split, output, tap and one more, kStemChannels)
};

// Element `index` of two pixels' words, in one word. TF32 has room for the first only.
template <typename T>
DACONV_DEVICE uint32_t interleave(const uint32_t* first, const uint32_t* second, int index) {
  if constexpr (sizeof(T) == 2) {
    return __byte_perm(first[index / 2], second[index / 2], index % 2 == 0 ? 0x5410 : 0x7632);
  } else {
    return first[index];
  }
}

template <typename T>
__global__ __launch_bounds__(kBlock, kBlocksPerMultiprocessor) void stem_weight_grad_kernel(
    const __grid_constant__ StemWeightGrad p) {
  if constexpr (kCompilingSm80) {
    constexpr int kLanePixels = 2 * kPerWord<T>;
    constexpr int kStepPixels = kQuad * kLanePixels;
    constexpr int kGradVectors = kQuadOutputs / kPerVector<T>;
    await_earlier_kernels();
    const Sweep& sweep = p.stem.sweep;
    int split = blockIdx.x * kStemWarps + warp_index();
    const int first_tap = p.by_tap_sets.peel(split) * kWarpTaps;
    const int first_output =
        p.by_column_tiles.peel(split) * kStemColumns + quad_index() * kQuadOutputs;
    if (split >= p.splits) return;
    const StemPlace tap = stem_tap(p.stem, first_tap + quad_index());
    const bool for_bias = first_tap + quad_index() == sweep.taps;

    float sums[kQuadOutputs / 2][kStemChannels][4] = {};
    for (int first = split * kStepPixels; first < sweep.pixels(); first += p.splits * kStepPixels) {
      Vector<uint32_t, 4 * kGradVectors> grads[kLanePixels];
      StemInput<T> inputs[kLanePixels];
#pragma unroll
      for (int i = 0; i < kLanePixels; ++i) {
        const int pixel = first + i * kQuad + quad_lane();
#pragma unroll
        for (int v = 0; v < kGradVectors; ++v) {
          const int output = first_output + v * kPerVector<T>;
          const auto words =
              ptx::load_if<Words>(pixel < sweep.pixels() && output < p.out_channels,
                                  pixel_at(p.grad_output, pixel) + output * sizeof(T));
#pragma unroll
          for (int word = 0; word < 4; ++word) grads[i].at[4 * v + word] = words.at[word];
        }
        inputs[i].load(p.stem, stem_window(p.stem, pixel), tap);
      }

      uint32_t scaled_inputs[kStemChannels][2];
      Fragment grad[kQuadOutputs / 2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int low = half * kPerWord<T>;
        const int high = low + kPerWord<T> - 1;
        const uint32_t factors = factor_word<T>(inputs[low].weight, inputs[high].weight);
#pragma unroll
        for (int channel = 0; channel < kStemChannels; ++channel) {
          const uint32_t word = interleave<T>(inputs[low].words.at, inputs[high].words.at, channel);
          scaled_inputs[channel][half] = scaled<T>(word, factors);
        }
        if (for_bias) scaled_inputs[0][half] = factor_word<T>(1, 1);
#pragma unroll
        for (int output = 0; output < kQuadOutputs; ++output) {
          grad[output / 2][2 * half + output % 2] =
              rounded<T>(interleave<T>(grads[low].at, grads[high].at, output));
        }
      }
#pragma unroll
      for (int i = 0; i < kQuadOutputs / 2 * kStemChannels; ++i) {
        const uint32_t (&input)[2] = scaled_inputs[i % kStemChannels];
        ptx::mma<T>(sums[i / kStemChannels][i % kStemChannels], grad[i / kStemChannels], input[0],
                    input[1]);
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

}  // namespace

void stem_weight_grad(const Gpu& gpu, const ConvGradArgs& args, const Pixels& input,
                      const Pixels& grad_output) {
  constexpr int kFewestPixels = 128;  // for each split, so that slices stay small beside the input
  const ConvShape& shape = args.shape;
  const int taps = shape.geometry.taps();
  const int tap_sets = ceil_div(taps + 1, kWarpTaps);
  const int column_tiles = ceil_div(shape.out_channels, kStemColumns);
  const int resident_warps = kBlocksPerMultiprocessor * kStemWarps * gpu.multiprocessors;
  const int splits = std::clamp(resident_warps / (tap_sets * column_tiles), 1,
                                ceil_div(shape.geometry.out_pixels(), kFewestPixels));
  const int per_output = (taps + 1) * kStemChannels;
  const int64_t size = int64_t{per_output} * shape.out_channels;
  const Scratch slices(gpu, splits * size * int64_t{sizeof(float)});
  const StemWeightGrad params{{shape.geometry, input, args.taps},
                              grad_output,
                              shape.out_channels,
                              splits,
                              Divider(tap_sets),
                              Divider(column_tiles),
                              slices.as<float>()};
  const Grid grid{ceil_div(splits * tap_sets * column_tiles, kStemWarps), kBlock};
  with_tensor_core_type(shape.dtype, [&](auto type) {
    launch(gpu, stem_weight_grad_kernel<decltype(type)>, grid, params);
  });
  sum_parameter_grads(gpu, args, {params.slices, splits, size, per_output, kStemChannels, 1},
                      {params.slices + taps * kStemChannels, splits, size, per_output, 0, 0});
}

}  // namespace daconv
