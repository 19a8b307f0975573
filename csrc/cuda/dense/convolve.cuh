// Forward pass and input gradient as an implicit matrix product. Consumers load the source from a
// strip into registers, scale it there by the tap weights, and multiply it by a filter tile.
#pragma once

#include "cuda/dense/dense.h"
#include "cuda/dense/pipeline.cuh"
#include "cuda/dense/split_sums.cuh"
#include "cuda/dense/staged_store.cuh"

namespace daconv {

// One tap and chunk, in two halves: each is loaded while the tensor cores work on the other.
template <typename Engine, typename T, typename Line, int kSlabs, int kCount>
DACONV_DEVICE void add_tap(float (&sums)[kSlabs][kCount], Line& line, const int (&offsets)[kSlabs],
                           int tap, bool ends_strip) {
  constexpr int kHalfSteps = Line::kSteps / 2;
  uint32_t addresses[kSlabs];
  uint32_t factors[kSlabs][2];
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
    addresses[slab] = line.own_address(offsets[slab], tap);
    const int slot = Line::warp_offset() + slab * kSlabPixels + 2 * quad_index();
    ptx::load_pair(factors[slab], line.tap_weights(tap, slot));
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Fragment source[kSlabs][kHalfSteps];
    Engine::wait_for_all_but_last();
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      Line::load_fragments(source[slab], addresses[slab], half * kHalfSteps);
    }
    if (half == 0) line.filters.wait_until_full();
    if (half == 1) line.filters.release_held();
#pragma unroll
    for (int i = 0; i < kSlabs * kHalfSteps * 4; ++i) {
      const int slab = i / 4 / kHalfSteps;
      const float weight = __uint_as_float(factors[slab][i % 2]);
      uint32_t& word = source[slab][i / 4 % kHalfSteps][i % 4];
      word = scaled<T>(word, factor_word<T>(weight, weight));
    }
    Engine::template multiply<T>(sums, source, line.filters.data(), half * kHalfSteps);
  }
  line.filters.hold();
  if (ends_strip) line.strips.release();
}

template <typename Engine, typename T, int kSlabs, int kColumns>
__global__ __launch_bounds__(kPipelineThreads,
                             1) void dense_convolve_kernel(const __grid_constant__ ConvParams p) {
  if constexpr (Engine::kCompiled) {
    using Line = Pipeline<Engine, T, kSlabs, kColumns, FilterUse::kConvolve>;
    Line line(p);
    line.run([&](const typename Line::Work& work) {
      float sums[kSlabs][kColumns / 2] = {};
      int offsets[kSlabs];
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) offsets[slab] = line.own_offset(work, slab);

      Engine::settle(sums);
      line.for_each_tap_group(work, [&](int /*row*/, int /*column*/, int taps) {
#pragma unroll 1
        for (int chunk = work.first_chunk; chunk < work.end_chunk; ++chunk) {
          line.strips.wait_until_full();
#pragma unroll 1
          for (int tap = 0; tap < taps; ++tap)
            add_tap<Engine, T>(sums, line, offsets, tap, tap == taps - 1);
        }
      });
      Engine::settle(sums);
      line.filters.release_held();

      const int warp = warp_index() - kWarpgroup / kWarp;
      if constexpr (Line::kSplits) {
        const int place = work.whole_tile * kTileWarps + warp;
        if (p.split_sums && !join_splits(sums[0], p, place, work.split)) return;
      }
      if (p.watch_for_leaks && !all_finite(sums)) *p.filter.counters = 1;
      add_bias<T>(sums, p.filter.bias + work.column_tile * kColumns);
      const Filter::Channels channels = p.filter.channels(work.column_tile, kColumns);
      const int first_pixel = work.first_pixel + Line::warp_offset();
      static constexpr int kBoxes = staging_boxes(Engine::kFamily, kSlabs, kColumns, sizeof(T));
      if constexpr (kBoxes > 0) {
        if (p.staging_bytes > 0) {
          return store_staged<T, kBoxes>(sums, p.target_map,
                                         tile_memory() + warp * kBoxes * kBoxBytes, first_pixel,
                                         channels.first_target);
        }
      }
      store_slabs<T>(sums, p.target, p.sweep, work.phases, first_pixel, channels.first_target,
                     channels.target_end);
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
