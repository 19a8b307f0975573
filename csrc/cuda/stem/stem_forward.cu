#include "cuda/kernels.h"
#include "cuda/stem/stem.cuh"

namespace daconv {
namespace {

struct StemForward {
  Stem stem;
  Filter filter;
  Target target;
};

constexpr int kQuadBatch = 3;  // quads of taps whose loads are in flight together

// One quad of taps fills one product in 16 bits, and two in TF32.
template <typename T, typename Input>
DACONV_DEVICE void add_quad(float (&sums)[1][kStemColumns / 2], const Input (&inputs)[2],
                            const Stem& stem, float alpha, uint32_t filter, int quad) {
  constexpr int kSteps = Input::kWords / 2;
  Fragment fragments[1][kSteps];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float weight = inputs[row].weight(stem, alpha);
#pragma unroll
    for (int word = 0; word < Input::kWords; ++word) {
      fragments[0][word / 2][2 * (word % 2) + row] =
          scaled<T>(inputs[row].words.at[word], factor_word<T>(weight, weight));
    }
  }
  Sm80::multiply<T>(sums, fragments, filter + quad / kLaneTaps<T> * kStemTileBytes,
                    quad % kLaneTaps<T>);
}

template <typename T, bool kFromDepth>
__global__ __launch_bounds__(kBlock, StemBlock::kPerMultiprocessor<T>) void stem_forward_kernel(
    const __grid_constant__ StemForward p) {
  if constexpr (kCompilingSm80) {
    await_earlier_kernels();
    const Sweep& sweep = p.stem.sweep;
    const StemBlock block(p.filter);
    const float alpha = p.stem.depth.alpha();
    const int first_channel = block.column_tile * kStemColumns;
    for (int pixel = block.first_pixel; pixel < sweep.pixels(); pixel += block.pixel_step) {
      float sums[1][kStemColumns / 2] = {};
      const StemPlace windows[2] = {stem_window<kFromDepth>(p.stem, pixel + own_pixel(0)),
                                    stem_window<kFromDepth>(p.stem, pixel + own_pixel(1))};
#pragma unroll 1
      for (int quad = 0; quad * kQuad < sweep.taps; quad += kQuadBatch) {
        StemInput<T, kFromDepth> inputs[kQuadBatch][2];
#pragma unroll
        for (int i = 0; i < kQuadBatch; ++i) {
          const StemPlace tap = stem_tap(p.stem, (quad + i) * kQuad + quad_lane());
          inputs[i][0].load(p.stem, windows[0], tap);
          inputs[i][1].load(p.stem, windows[1], tap);
        }
#pragma unroll
        for (int i = 0; i < kQuadBatch; ++i) {
          if ((quad + i) * kQuad >= sweep.taps) break;
          add_quad<T>(sums, inputs[i], p.stem, alpha, block.filter_memory, quad + i);
        }
      }
      add_bias<T>(sums, p.filter.bias + first_channel);
      store_slabs<T>(sums, p.target, sweep, sweep.only_phases(), pixel, first_channel,
                     p.filter.target_channels);
    }
  }
}

}  // namespace

void stem_forward(const Gpu& gpu, const ConvArgs& args, const Pixels& input) {
  const Pass pass = forward_pass(args);
  const PackedFilter packed(gpu, pass, stem_layout(FilterUse::kConvolve, pass.shape));
  const StemForward params{
      {pass.shape.geometry, input, args.taps, args.similarity}, packed.filter(), target_of(pass)};
  with_tensor_core_type(pass.shape.dtype, [&](auto type) {
    using T = decltype(type);
    launch(gpu, args.taps ? stem_forward_kernel<T, false> : stem_forward_kernel<T, true>,
           StemBlock::grid<T>(gpu, params.stem, params.filter), params);
  });
}

}  // namespace daconv
