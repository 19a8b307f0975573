// Forward pass and input gradient as an implicit matrix product. Consumers load the source from a
// strip into registers, scale it there by the tap weights, and multiply it by a filter tile.
#pragma once

#include "cuda/dense/dense.h"
#include "cuda/dense/pipeline.cuh"

namespace daconv {

template <typename T, int kSteps>
DACONV_DEVICE void scale_rows(Fragment (&slab)[kSteps], uint32_t address) {
  uint32_t bits[2];
  ptx::load_pair(bits, address);
  const auto weights = bits_as<float2>(bits);
  const uint32_t factors[2] = {factor_word<T>(weights.x, weights.x),
                               factor_word<T>(weights.y, weights.y)};
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) {
    slab[i / 4][i % 4] = scaled<T>(slab[i / 4][i % 4], factors[i % 2]);
  }
}

template <int kSlabs, int kCount>
DACONV_DEVICE bool all_finite(const float (&sums)[kSlabs][kCount]) {
  float zeros[4] = {};
#pragma unroll
  for (int i = 0; i < kSlabs * kCount; ++i) zeros[i % 4] += 0.F * sums[i / kCount][i % kCount];
  return zeros[0] + zeros[1] + zeros[2] + zeros[3] == 0.F;
}

template <typename Engine, typename T, int kSlabs, int kColumns>
__global__ __launch_bounds__(kPipelineThreads,
                             1) void dense_convolve_kernel(const __grid_constant__ ConvParams p) {
  if constexpr (Engine::kCompiled) {
    using Line = Pipeline<Engine, T, kSlabs, kColumns, FilterUse::kConvolve>;
    Line line(p);
    line.run([&](const typename Line::Work& work) {
      float sums[kSlabs][kColumns / 2];
      start_from_bias<T>(sums, p.filter.bias + work.column_tile * kColumns);
      int rows[kSlabs];
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) rows[slab] = line.own_row(work, slab);

      line.for_each_tap_group(work, [&](int /*row*/, int /*column*/, int taps) {
#pragma unroll 1
        for (int chunk = 0; chunk < p.filter.chunks; ++chunk) {
          line.strips.wait_until_full();
#pragma unroll 1
          for (int tap = 0; tap < taps; ++tap) {
            Fragment source[kSlabs][Line::kSteps];
#pragma unroll
            for (int slab = 0; slab < kSlabs; ++slab) {
              const int slot = Line::warp_offset() + slab * kSlabPixels + 2 * quad_index();
              line.load_fragments(source[slab], rows[slab], tap);
              scale_rows<T>(source[slab], line.tap_weights(tap, slot));
            }
            if (tap == taps - 1) line.strips.release();
            line.filters.wait_until_full();
            Engine::template multiply<T>(sums, source, line.filters.data());
            line.filters.release();
          }
        }
      });

      if (p.watch_for_leaks && !all_finite(sums)) *p.filter.flag = 1;
      const Filter::Channels channels = p.filter.channels(work.column_tile, kColumns);
      store_slabs<T>(sums, p.target, p.sweep, work.phases, work.first_pixel + Line::warp_offset(),
                     channels.first_target, channels.target_end);
    });
  }
}

template <typename T>
void launch_convolve_as(const Gpu& gpu, int tile, const ConvParams& params) {
  const auto run = [&](auto index) {
    static constexpr Tile kTile = kTiles[decltype(index)::value];
    launch(gpu, dense_convolve_kernel<EngineOf<kTile.family>, T, kTile.slabs, kTile.columns>,
           conv_grid(gpu, kTile, params), params);
  };
  with_tile(tile, run, std::make_index_sequence<kTiles.size()>{});
}

}  // namespace daconv
