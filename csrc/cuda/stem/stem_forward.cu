#include "cuda/kernels.h"
#include "cuda/stem/stem.cuh"

namespace daconv {
namespace {

struct StemForward {
  Stem stem;
  Filter filter;
  Target target;
};

template <typename T>
using ChunkInputs = StemInput<T>[kLaneTaps<T>][2];

template <typename T>
DACONV_DEVICE void scale_and_spread(Fragment* two_steps, const ChunkInputs<T>& inputs) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    Words vector;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const StemInput<T>& input = inputs[word / StemInput<T>::kWords][row];
      vector.at[word] = scaled<T>(input.words.at[word % StemInput<T>::kWords],
                                  factor_word<T>(input.weight, input.weight));
    }
    spread(vector, row, two_steps);
  }
}

template <typename T>
__global__ __launch_bounds__(kBlock, StemBlock::kPerMultiprocessor) void stem_forward_kernel(
    const __grid_constant__ StemForward p) {
  if constexpr (kCompilingSm80) {
    constexpr int kBatch = 2;  // chunks whose loads are in flight together
    await_earlier_kernels();
    const Sweep& sweep = p.stem.sweep;
    const StemBlock block(p.filter);
    const int first_channel = block.column_tile * kStemColumns;
    for (int pixel = block.first_pixel; pixel < sweep.pixels(); pixel += block.pixel_step) {
      const StemPlace windows[2] = {stem_window(p.stem, pixel + own_pixel(0)),
                                    stem_window(p.stem, pixel + own_pixel(1))};
      float sums[1][kStemColumns / 2];
      start_from_bias<T>(sums, p.filter.bias + first_channel);
#pragma unroll 1
      for (int chunk = 0; chunk < p.filter.chunks; chunk += kBatch) {
        ChunkInputs<T> inputs[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
#pragma unroll
          for (int j = 0; j < kLaneTaps<T>; ++j) {
            const StemPlace tap =
                stem_tap(p.stem, ((chunk + i) * kQuad + quad_lane()) * kLaneTaps<T> + j);
            inputs[i][j][0].load(p.stem, windows[0], tap);
            inputs[i][j][1].load(p.stem, windows[1], tap);
          }
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (chunk + i == p.filter.chunks) break;
          Fragment fragments[1][2];
          scale_and_spread<T>(fragments[0], inputs[i]);
          Sm80::multiply<T>(sums, fragments, tile_memory() + (chunk + i) * kStemTileBytes);
        }
      }
      store_slabs<T>(sums, p.target, sweep, sweep.only_phases(), pixel, first_channel,
                     p.filter.target_channels);
    }
  }
}

}  // namespace

void stem_forward(const Gpu& gpu, const Pass& pass, const Pixels& input) {
  const PackedFilter packed(gpu, pass, stem_layout(FilterUse::kConvolve, pass.shape));
  const StemForward params{
      {pass.shape.geometry, input, pass.table}, packed.filter(), target_of(pass)};
  with_tensor_core_type(pass.shape.dtype, [&](auto type) {
    launch(gpu, stem_forward_kernel<decltype(type)>,
           StemBlock::grid(gpu, params.stem, params.filter), params);
  });
}

}  // namespace daconv
