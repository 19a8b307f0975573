// Multiplies a slab of grad_output by the filter, and takes each tap's dot product with the input.
#include "cuda/kernels.h"
#include "cuda/reduce.h"
#include "cuda/stem/stem.cuh"

namespace daconv {
namespace {

struct StemTapGrad {
  Stem stem;
  Filter filter;
  Pixels grad_output;
  float* slices;  // one for each column tile
  int64_t slice_size;
};

template <typename T>
__global__ __launch_bounds__(kBlock, StemBlock::kPerMultiprocessor<T>) void stem_tap_grad_kernel(
    const __grid_constant__ StemTapGrad p) {
  if constexpr (kCompilingSm80) {
    await_earlier_kernels();
    const Sweep& sweep = p.stem.sweep;
    const StemBlock block(p.filter);
    float* const slice = p.slices + block.column_tile * p.slice_size;
    for (int pixel = block.first_pixel; pixel < sweep.pixels(); pixel += block.pixel_step) {
      const StemPlace windows[2] = {stem_window<false>(p.stem, pixel + own_pixel(0)),
                                    stem_window<false>(p.stem, pixel + own_pixel(1))};
      Fragment grad[1][kStemColumns * sizeof(T) / kStepBytes];
      load_slab<T>(grad[0], p.grad_output, pixel, sweep.pixels(), block.column_tile * kStemColumns,
                   p.filter.target_channels);
#pragma unroll 1
      for (int chunk = 0; chunk < p.filter.chunks; ++chunk) {
        const auto tap_of = [&](int i) { return first_quad_tap<T>(chunk, i / 2) + quad_lane(); };
        StemInput<T, false> inputs[2 * kLaneTaps<T>];
#pragma unroll
        for (int i = 0; i < 2 * kLaneTaps<T>; ++i) {
          inputs[i].template load<false>(p.stem, windows[i % 2], stem_tap(p.stem, tap_of(i)));
        }
        float sums[1][2 * kPerVector<T>] = {};
        Sm80::multiply<T>(sums, grad, block.filter_memory + chunk * kStemTileBytes);
#pragma unroll
        for (int i = 0; i < 2 * kLaneTaps<T>; ++i) {
          const int row = i % 2;
          float dot = 0;
#pragma unroll
          for (int channel = 0; channel < kStemChannels; ++channel) {
            dot += sums[0][sum_index<T>(0, i / 2 * kStemChannels + channel, row)] *
                   unpack<T>(inputs[i].words.at, channel);
          }
          if (tap_of(i) < sweep.taps && pixel + own_pixel(row) < sweep.pixels()) {
            slice[windows[row].table + stem_tap(p.stem, tap_of(i)).table] = dot;
          }
        }
      }
    }
  }
}

}  // namespace

void stem_tap_grad(const Gpu& gpu, const ConvGradArgs& args, const Pixels& input,
                   const Pixels& grad_output) {
  const PackedFilter packed(gpu, forward_pass_of(args),
                            stem_layout(FilterUse::kTapGrad, args.shape));
  const TapGradSlices slices(gpu, args, packed.filter().column_tiles());
  const StemTapGrad params{{args.shape.geometry, input, args.taps, args.similarity},
                           packed.filter(),
                           grad_output,
                           slices.data(),
                           slices.size()};
  with_tensor_core_type(args.shape.dtype, [&](auto type) {
    launch(gpu, stem_tap_grad_kernel<decltype(type)>,
           StemBlock::grid<decltype(type)>(gpu, params.stem, params.filter), params);
  });
  slices.sum(gpu);
}

}  // namespace daconv
