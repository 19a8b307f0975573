// Depthwise layers, pooling and per-pixel filters: a stencil on the patch, and the gradient of the
// tap table.
#include "cpu/primitives.h"
#include "cpu/stencil_rows.h"
#include "cpu/stretched.h"
#include "cpu/threads.h"
#include "cpu/tile_table.h"

namespace daconv::cpu {
namespace {

// As [tap][channel]. Without a filter, the taps share one row of ones.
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

// The table is most of what a few channels read, and it is read quickest in long runs.
constexpr int kFewChannels = 4;
constexpr Staging kLongRows{false, 16, {4096, 2048}};

// Follows the target's layout, unless that would leave most lanes empty. Along a row most loads are
// unaligned, and for large kernels that costs more than transposing.
Staging choose_staging(const Pass& pass, int lanes) {
  constexpr int kLargeKernel = 25;
  const auto used = [&](int count) { return static_cast<double>(count) / round_up(count, lanes); };
  const double advantage = used(pass.table_channels) / used(pass.sweep.x.targets);
  if (pass.table_channels <= kFewChannels && !pass.filter && advantage <= 0.33) return kLongRows;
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

// Channels that are loaded together. They share a table.
struct Bands {
  Parts of_group;
  int groups;

  Bands(const Pass& pass, int limit)
      : of_group(even_parts(pass.table_channels, limit, kChannelUnit)),
        groups(pass.groups / pass.table_channels) {}

  int count() const { return of_group.count() * groups; }
  Range take(int64_t& number) const {
    const Range band = of_group.take(number);
    const auto group = static_cast<int>(std::exchange(number, number / groups) % groups);
    return {group * of_group.total + band.first, band.count};
  }
};

// One thread's scratch memory for a pass that goes through patches.
template <typename Real>
class PatchStencil {
 public:
  PatchStencil(const Pass& pass, const TapFilter<Real>& filter, const Tile& largest, int channels,
               bool channel_lanes)
      : patch(pass.sweep, largest, channels, channel_lanes),
        table(pass, largest, channel_lanes ? Lanes::kPixels : Lanes::kColumns),
        sums(largest, channels, channel_lanes ? Lanes::kChannels : Lanes::kColumns),
        filter_(filter),
        channel_lanes_(channel_lanes),
        taps_(
            patch_taps(patch, pass.sweep.taps(), channel_lanes ? table.stride() : filter.stride)) {}

  // The sums start from the band's `bias`, or go on where that is null.
  void run(const Tile& tile, const View& table_view, Range band, const Real* bias) {
    const Kernels<Real>& k = kernels<Real>();
    const int taps = static_cast<int>(taps_.size());
    const Real* weights = filter_.scratch.data() + band.first;
    const View sums_view = sums.view(tile);
    for (int n = 0; n < tile.samples; ++n) {
      for (int y = 0; y < tile.rows; ++y) {
        const Real* tap_weights = table_view.at<Real>(n, 0, y, 0);
        Real* result = sums_view.at<Real>(n, 0, y, 0);
        if (channel_lanes_) {
          const StencilTerms<Real> terms{
              taps_.data(),      taps,           tile.columns, band.count,
              patch.at(n, 0, y), patch.view().x, tap_weights};
          k.stencil({terms, weights, filter_.stride, nullptr, bias, result, sums.stride(),
                     ahead.upcoming()});
        } else {
          const StencilTerms<Real> terms{
              taps_.data(),      taps,           band.count, tile.columns,
              patch.at(n, 0, y), patch.view().c, weights};
          k.stencil({terms, tap_weights, table_view.c, bias, nullptr, result, sums.stride(),
                     ahead.upcoming()});
        }
      }
    }
  }

  Patch<Real> patch;
  TileTable<Real> table;
  TileBuffer<Real> sums;
  Lookahead ahead;

 private:
  const TapFilter<Real>& filter_;
  bool channel_lanes_;
  std::vector<StencilTap> taps_;
};

template <typename Real>
void run_on_patches(const Pass& pass, const TapFilter<Real>& filter, const Real* bias,
                    int threads) {
  const Staging staging = choose_staging(pass, kernels<Real>().lanes);
  const Bands bands(pass, staging.channels);
  const Tiling tiling = plan_tiles(pass.sweep, staging.tile, bands.count(), threads);
  const std::vector<Pass> parts = pass.subpixels();
  const bool adds_parts = pass.table_at_source;
  // For few channels, a copy of the table would cost more than the arithmetic.
  const bool spares_copy = !pass.similarity && !pass.table_at_source && !staging.channel_lanes &&
                           pass.table_channels <= kFewChannels &&
                           parts.front().table.dtype == kDTypeOf<Real> &&
                           parts.front().table.view.x == 1;

  share_tasks(tiling.count() * bands.count(), threads, [&](Tasks& tasks) {
    PatchStencil<Real> stencil(pass, filter, tiling.largest(), bands.of_group.size,
                               staging.channel_lanes);
    while (tasks.next()) {
      int64_t index = tasks.index(), next = index + 1;
      const Range band = bands.take(index), next_band = bands.take(next);
      const Tile tile = tiling[index];
      const bool needs_table = stencil.patch.move_to(tile) || bands.groups > 1 || parts.size() > 1;
      const bool in_place = spares_copy && tile.columns % kernels<Real>().lanes == 0;
      stencil.ahead.clear();
      stencil.ahead.add(tile.of(parts.front().target, band.first), tile.extent(band.count));
      stencil.patch.expect(tiling[next], parts.front().source, next_band.first, next_band.count,
                           stencil.ahead);
      for (const Pass& part : parts) {
        const bool is_first = &part == &parts.front(), is_last = &part == &parts.back();
        if (needs_table && !in_place) stencil.table.move_to(part, tile, band.first);
        const View table =
            in_place ? tile.of(part.table_of(band.first), 0).view : stencil.table.view(tile);
        if (is_first || adds_parts) stencil.patch.load(part.source, band.first, band.count);
        stencil.run(tile, table, band, is_first || !adds_parts ? bias + band.first : nullptr);
        if (is_last || !adds_parts) stencil.sums.store(part.target, tile, band.first, band.count);
      }
    }
  });
}

}  // namespace

template <typename Real>
void run_depthwise(const Pass& pass) {
  if (Stretched<Real>::suits(pass)) {
    const Stretched<Real> stretched(pass);
    run_depthwise<Real>(stretched.pass);
    if (pass.table_at_source) stretched.add_up_into(pass.target);
    return;
  }
  const auto run = RowsInPlace<Real>::suits(pass) ? run_in_place<Real> : run_on_patches<Real>;
  run(pass, TapFilter<Real>(pass), load_bias<Real>(pass.bias, pass.groups).data(),
      threads_for(pass.multiply_adds()));
}

// The sum is over channels, so the lanes are pixels in either layout.
template <typename Real>
void depthwise_tap_gradient(const Pass& pass) {
  if (Stretched<Real>::suits(pass)) return depthwise_tap_gradient<Real>(Stretched<Real>(pass).pass);
  const Bands bands(pass, kColumnLanes.channels);
  const int threads = threads_for(pass.multiply_adds());
  const Tiling tiling =
      plan_tiles(pass.sweep, (pass.table_channels <= kFewChannels ? kLongRows : kColumnLanes).tile,
                 bands.groups, threads);
  const std::vector<Pass> parts = pass.subpixels();
  const TapFilter<Real> filter(pass);
  const int taps = pass.sweep.taps(), band_count = bands.of_group.count();

  share_tasks(tiling.count() * bands.groups, threads, [&](Tasks& tasks) {
    Patch<Real> patch(pass.sweep, tiling.largest(), bands.of_group.size, false);
    const TileBuffer<Real> grad(tiling.largest(), bands.of_group.size, Lanes::kColumns);
    const TileBuffer<Real> sums(tiling.largest(), taps, Lanes::kColumns);
    const auto list = patch_taps(patch, taps, filter.stride);
    Upcoming nothing{};
    const auto add_band = [&](const Tile& tile, Range band) {
      const View grad_view = grad.view(tile), sums_view = sums.view(tile);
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
    };
    while (tasks.next()) {
      const Tile tile = tiling[tasks.index() / bands.groups];
      const int first = static_cast<int>(tasks.index() % bands.groups) * pass.table_channels;
      patch.move_to(tile);
      for (const Pass& part : parts) {
        sums.fill(0);
        for (int i = 0; i < band_count; ++i) {
          const Range band{first + bands.of_group[i].first, bands.of_group[i].count};
          if (band_count > 1 || &part == &parts.front())
            patch.load(part.source, band.first, band.count);
          grad.load(part.target, tile, band.first, band.count);
          add_band(tile, band);
        }
        sums.store(part.table_of(first), tile, 0, taps);
      }
    }
  });
}

template void run_depthwise<float>(const Pass&);
template void run_depthwise<double>(const Pass&);
template void depthwise_tap_gradient<float>(const Pass&);
template void depthwise_tap_gradient<double>(const Pass&);

}  // namespace daconv::cpu
