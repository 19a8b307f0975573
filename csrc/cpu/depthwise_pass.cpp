// Depthwise layers and pooling: a stencil on the patch, and the gradient of the tap table.
#include "cpu/primitives.h"
#include "cpu/stencil_rows.h"
#include "cpu/threads.h"

namespace daconv::cpu {
namespace {

// As [tap][channel]. Pooling's taps share one row of ones.
template <typename Real>
struct TapFilter {
  explicit TapFilter(const Pass& pass)
      : stride(pass.filter ? padded_stride<Real>(pass.groups) : 0),
        scratch(stride * pass.sweep.taps() + pass.groups, 1) {
    if (!pass.filter) return;
    const int height = static_cast<int>(pass.sweep.y.taps.size()),
              width = pass.sweep.taps() / height;
    Image by_group = pass.filter;
    by_group.view.c = pass.filter_group;
    load<Real>(by_group, {scratch.data(), 0, 1, stride * width, stride},
               {1, pass.groups, height, width});
  }

  int64_t stride;
  Scratch<Real> scratch;
};

// Smaller tiles where the threads would otherwise lack tasks.
Tiling plan_tiles(const Sweep& sweep, TileLimits limits, int64_t tasks_per_tile, int threads) {
  constexpr int kFewestPixels = 64;
  for (;; limits.pixels /= 2) {
    const Tiling tiling(sweep, limits);
    if (enough_tasks(tiling.count() * tasks_per_tile, threads) || limits.pixels <= kFewestPixels) {
      return tiling;
    }
  }
}

constexpr TileLimits kInPlaceTile{1024, 1024};

// How a pass goes through scratch memory.
struct Staging {
  bool channel_lanes;
  int channels;
  TileLimits tile;
};

constexpr Staging kColumnLanes{false, 16, {1024, 320}};
constexpr Staging kChannelLanes{true, 128, {256, 32}};
constexpr Staging kTransposed{true, 32, {1024, 160}};

// Follows the target's layout, unless that would leave most lanes empty. Along a row most loads are
// unaligned, and for large kernels that costs more than transposing.
Staging choose_staging(const Pass& pass, int lanes) {
  constexpr int kLargeKernel = 25;
  const auto used = [&](int count) { return static_cast<double>(count) / round_up(count, lanes); };
  const double advantage = used(pass.groups) / used(pass.sweep.x.targets);
  if (pass.target.view.c == 1) return advantage > 0.33 ? kChannelLanes : kColumnLanes;
  return advantage > (pass.sweep.taps() >= kLargeKernel ? 0.85 : 2) ? kTransposed : kColumnLanes;
}

template <typename Real>
void run_in_place(const Pass& pass, const TapFilter<Real>& filter, const Real* bias, int threads) {
  const Tiling tiling = plan_tiles(pass.sweep, kInPlaceTile, 1, threads);
  share_tasks(tiling.count(), threads, [&](Tasks& tasks) {
    RowsInPlace<Real> rows(pass);
    Upcoming nothing{};
    while (tasks.next()) {
      rows.for_each_run(
          tiling[tasks.index()], {0, pass.groups},
          [&](const StencilTerms<Real>& terms, Real* target) {
            kernels<Real>().stencil({terms, filter.scratch.data(), filter.stride, nullptr, bias,
                                     target, pass.target.view.x, &nothing});
          });
    }
  });
}

template <typename Real>
void run_on_patches(const Pass& pass, const TapFilter<Real>& filter, const Real* bias,
                    int threads) {
  const Kernels<Real>& k = kernels<Real>();
  const Staging staging = choose_staging(pass, k.lanes);
  const bool channel_lanes = staging.channel_lanes;
  const Parts bands = even_parts(pass.groups, staging.channels, kChannelUnit);
  const Tiling tiling = plan_tiles(pass.sweep, staging.tile, bands.count(), threads);
  const int taps = pass.sweep.taps();

  share_tasks(tiling.count() * bands.count(), threads, [&](Tasks& tasks) {
    const Tile& largest = tiling.largest();
    Patch<Real> patch(pass.sweep, largest, bands.size, channel_lanes);
    const TileBuffer<Real> table(largest, taps, channel_lanes ? Lanes::kPixels : Lanes::kColumns);
    const TileBuffer<Real> sums(largest, bands.size,
                                channel_lanes ? Lanes::kChannels : Lanes::kColumns);
    const auto list = patch_taps(patch, taps, channel_lanes ? table.stride() : filter.stride);
    Lookahead ahead;
    while (tasks.next()) {
      int64_t index = tasks.index(), next = index + 1;
      const Range band = bands.take(index), next_band = bands.take(next);
      const Tile tile = tiling[index];
      if (patch.move_to(tile)) table.load_table(pass, tile);
      patch.load(pass.source, band.first, band.count);
      ahead.clear();
      ahead.add(tile.of(pass.target, band.first), tile.extent(band.count));
      patch.expect(tiling[next], pass.source, next_band.first, next_band.count, ahead);

      const Real* weights = filter.scratch.data() + band.first;
      const View table_view = table.view(tile), sums_view = sums.view(tile);
      for (int n = 0; n < tile.samples; ++n) {
        for (int y = 0; y < tile.rows; ++y) {
          const Real* tap_weights = table_view.at<Real>(n, 0, y, 0);
          Real* result = sums_view.at<Real>(n, 0, y, 0);
          if (channel_lanes) {
            const StencilTerms<Real> terms{
                list.data(),       taps,           tile.columns, band.count,
                patch.at(n, 0, y), patch.view().x, tap_weights};
            k.stencil({terms, weights, filter.stride, nullptr, bias + band.first, result,
                       sums.stride(), ahead.upcoming()});
          } else {
            const StencilTerms<Real> terms{
                list.data(),       taps,           band.count, tile.columns,
                patch.at(n, 0, y), patch.view().c, weights};
            k.stencil({terms, tap_weights, table.stride(), bias + band.first, nullptr, result,
                       sums.stride(), ahead.upcoming()});
          }
        }
      }
      sums.store(pass.target, tile, band.first, band.count);
    }
  });
}

}  // namespace

template <typename Real>
void run_depthwise(const Pass& pass) {
  const auto run = RowsInPlace<Real>::suits(pass) ? run_in_place<Real> : run_on_patches<Real>;
  run(pass, TapFilter<Real>(pass), load_bias<Real>(pass).data(), threads_for(pass.multiply_adds()));
}

// The sum is over channels, so the lanes are pixels in either layout.
template <typename Real>
void depthwise_tap_gradient(const Pass& pass, const Image& grad_taps) {
  const Parts bands{pass.groups, std::min(pass.groups, kColumnLanes.channels)};
  const int threads = threads_for(pass.multiply_adds());
  const Tiling tiling = plan_tiles(pass.sweep, kColumnLanes.tile, 1, threads);
  const TapFilter<Real> filter(pass);
  const int taps = pass.sweep.taps();

  share_tasks(tiling.count(), threads, [&](Tasks& tasks) {
    Patch<Real> patch(pass.sweep, tiling.largest(), bands.size, false);
    const TileBuffer<Real> grad(tiling.largest(), bands.size, Lanes::kColumns);
    const TileBuffer<Real> sums(tiling.largest(), taps, Lanes::kColumns);
    const auto list = patch_taps(patch, taps, filter.stride);
    Upcoming nothing{};
    while (tasks.next()) {
      const Tile tile = tiling[tasks.index()];
      const View grad_view = grad.view(tile), sums_view = sums.view(tile);
      patch.move_to(tile);
      sums.fill(0);
      for (int i = 0; i < bands.count(); ++i) {
        const Range band = bands[i];
        patch.load(pass.source, band.first, band.count);
        grad.load(pass.target, tile, band.first, band.count);
        for (int n = 0; n < tile.samples; ++n) {
          for (int y = 0; y < tile.rows; ++y) {
            const StencilTerms<Real> terms{list.data(),
                                           taps,
                                           band.count,
                                           tile.columns,
                                           patch.at(n, 0, y),
                                           patch.view().c,
                                           filter.scratch.data() + band.first};
            kernels<Real>().stencil_gradient({terms, grad_view.at<Real>(n, 0, y, 0), grad.stride(),
                                              sums_view.at<Real>(n, 0, y, 0), sums.stride(),
                                              &nothing});
          }
        }
      }
      sums.store(grad_taps, tile, 0, taps);
    }
  });
}

template void run_depthwise<float>(const Pass&);
template void run_depthwise<double>(const Pass&);
template void depthwise_tap_gradient<float>(const Pass&, const Image&);
template void depthwise_tap_gradient<double>(const Pass&, const Image&);

}  // namespace daconv::cpu
