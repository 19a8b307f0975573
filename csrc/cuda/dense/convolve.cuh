// Forward pass and input gradient as an implicit matrix product. Consumers load the source from a
// strip into registers, scale it there by the tap weights, and multiply it by a filter tile.
#pragma once

#include "cuda/dense/dense.h"
#include "cuda/dense/pipeline.cuh"
#include "cuda/dense/split_sums.cuh"
#include "cuda/dense/staged_store.cuh"

namespace daconv {

// A consumer warp's way through a tile, in halves of one tap and chunk. A product holds the warp
// until its fragments have been read, so the next half's loads are sent off before it.
template <typename Engine, typename T, int kSlabs, typename Line>
class TapMultiplier {
 public:
  DACONV_DEVICE TapMultiplier(Line& line, const typename Line::Work& work)
      : line_(line),
        steps_left_((work.end_row - work.first_row) * work.phases.x.taps *
                    (work.end_chunk - work.first_chunk)) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) offsets_[slab] = line.own_offset(work, slab);
    if (steps_left_ <= 0) return;
    begin_strip();
    begin_tap(0);
  }

  // Each wait frees the other half's fragments. It has to follow its product at once, or ptxas
  // gives up overlapping them. To spare a branch, the tile's last step loads too.
  template <int kCount>
  DACONV_DEVICE void add_tap(float (&sums)[kSlabs][kCount], int tap, bool ends_strip) {
    Fragments first, second;
    line_.filters.wait_until_full();
    scale_into(first);
    load_half(1);
    Engine::template multiply<T>(sums, first, line_.filters.data(), 0);
    Engine::wait_for_all_but_last();
    line_.filters.release_held();

    --steps_left_;
    if (ends_strip) {
      line_.strips.hold();
      if (steps_left_ > 0) begin_strip();
    }
    scale_into(second);
    begin_tap(ends_strip ? 0 : tap + 1);
    Engine::template multiply<T>(sums, second, line_.filters.data(), kHalfSteps);
    Engine::wait_for_all_but_last();
    line_.filters.hold();
    line_.strips.release_held();
  }

 private:
  static constexpr int kHalfSteps = Line::kSteps / 2;
  using Fragments = Fragment[kSlabs][kHalfSteps];

  DACONV_DEVICE void begin_strip() {
    line_.strips.wait_until_full();
    strip_ = line_.strips.data();
  }

  DACONV_DEVICE void begin_tap(int tap) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      addresses_[slab] = strip_ + line_.at_tap(offsets_[slab], tap);
      const int slot = Line::warp_offset() + slab * kSlabPixels + 2 * quad_index();
      ptx::load_pair(factors_[slab], strip_ + line_.factor_offset(tap, slot));
    }
    load_half(0);
  }

  DACONV_DEVICE void load_half(int half) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      Line::load_fragments(loaded_[slab], addresses_[slab], half * kHalfSteps);
    }
  }

  DACONV_DEVICE void scale_into(Fragments& to) const {
#pragma unroll
    for (int i = 0; i < kSlabs * kHalfSteps * 4; ++i) {
      const int slab = i / 4 / kHalfSteps;
      const int step = i / 4 % kHalfSteps;
      to[slab][step][i % 4] = scaled<T>(loaded_[slab][step][i % 4], factors_[slab][i % 2]);
    }
  }

  Line& line_;
  int steps_left_;
  int offsets_[kSlabs];
  uint32_t strip_, addresses_[kSlabs], factors_[kSlabs][2];
  Fragments loaded_;
};

template <typename Engine, typename T, int kSlabs, int kColumns>
__global__ __launch_bounds__(kPipelineThreads,
                             1) void dense_convolve_kernel(const __grid_constant__ ConvParams p) {
  if constexpr (Engine::kCompiled) {
    using Line = Pipeline<Engine, T, kSlabs, kColumns, FilterUse::kConvolve>;
    Line line(p);
    line.run([&](const typename Line::Work& work) {
      float sums[kSlabs][kColumns / 2] = {};
      TapMultiplier<Engine, T, kSlabs, Line> multiplier(line, work);
      Engine::settle(sums);
      line.for_each_tap_group(work, [&](int /*row*/, int /*column*/, int taps) {
#pragma unroll 1
        for (int chunk = work.first_chunk; chunk < work.end_chunk; ++chunk) {
#pragma unroll 1
          for (int tap = 0; tap < taps; ++tap) multiplier.add_tap(sums, tap, tap == taps - 1);
        }
      });
      Engine::settle(sums);
      line.filters.release_held();

      const int warp = uniform_warp_index() - kWarpgroup / kWarp;
      if constexpr (Line::kSplits) {
        const int place = work.whole_tile * kTileWarps + warp;
        if (p.split_sums && !join_splits(sums[0], p, place, work.split)) return;
      }
      if (p.watch_for_leaks && !all_finite(sums)) *p.filter.counters = 1;
      if (p.filter.bias_size > 0) {
        add_bias<T>(sums, p.filter.bias, work.column_tile * kColumns, p.filter.bias_size);
      }
      const Filter::Channels channels = p.filter.channels(work.column_tile, kColumns);
      const int first_pixel = once(work.first_pixel + Line::warp_offset());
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
