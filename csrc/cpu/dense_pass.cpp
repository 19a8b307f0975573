// Dense layers: the filter times weighted columns, and the gradient of the tap table.
#include "cpu/columns.h"
#include "cpu/packed_filter.h"
#include "cpu/primitives.h"
#include "cpu/threads.h"

namespace daconv::cpu {
namespace {

// A task is one tile of one band of outputs. Its sums stay in the second-level cache.
struct Plan {
  Tiling tiling;
  Parts bands;
};

Plan plan_tasks(const Pass& pass, int64_t tasks_per_band, bool split_outputs, int threads) {
  // From the most efficient to the most numerous. The results do not depend on the choice.
  struct Size {
    int pixels, outputs;
  };
  constexpr std::array<Size, 7> kSizes = {
      {{320, 256}, {160, 256}, {160, 128}, {160, 64}, {80, 64}, {80, 32}, {48, 32}}};
  for (size_t i = 0;; ++i) {
    const Size size = kSizes.at(i);
    const Plan plan{
        Tiling(pass.sweep, {size.pixels, size.pixels}),
        even_parts(pass.outputs, split_outputs ? size.outputs : pass.outputs, kChannelUnit)};
    const int64_t tasks = plan.tiling.count() * plan.bands.count() * tasks_per_band;
    if (enough_tasks(tasks, threads) || i + 1 == kSizes.size()) return plan;
  }
}

// Builds the tile's columns for these groups part by part, and calls `use(part)` on each.
struct Part {
  int group;  // counts from the first of the groups
  int channel_part, tap_part;
  int channels;
  Range taps, live_taps, pixels;
};

template <typename Real, typename Use>
void for_each_part(Columns<Real>& columns, const Chunking& chunking, const Tile& tile, Range groups,
                   const Use& use) {
  const Parts pixels{tile.pixels(), kernels<Real>().block_lanes};
  columns.move_to(tile);
  for (int c = 0; c < chunking.channels.count(); ++c) {
    columns.load(groups, chunking.channels[c]);
    for (int g = 0; g < groups.count; ++g) {
      for (int t = 0; t < chunking.taps.count(); ++t) {
        Part part{g, c, t, chunking.channels[c].count, chunking.taps[t], {}, {}};
        part.live_taps = columns.live(part.taps);
        for (int p = 0; p < pixels.count(); ++p) {
          part.pixels = pixels[p];
          columns.build(g, part.live_taps, part.pixels);
          use(part);
        }
      }
    }
  }
}

}  // namespace

template <typename Real>
void run_dense(const Pass& pass) {
  const Kernels<Real>& k = kernels<Real>();
  const Chunking chunking(pass);
  const int threads = threads_for(pass.multiply_adds());
  // Groups that are loaded together are also stored together, and so need all their outputs.
  const Plan plan = plan_tasks(pass, chunking.groups.count(), chunking.groups.size == 1, threads);
  const PackedFilter<Real> filter(pass, chunking, plan.bands, false);
  const Scratch<Real> bias = load_bias<Real>(pass);
  const int64_t count = plan.tiling.count() * chunking.groups.count() * plan.bands.count();

  share_tasks(count, threads, [&](Tasks& tasks) {
    const Tile& largest = plan.tiling.largest();
    Columns<Real> columns(pass, chunking, largest, k.block_lanes);
    const TileBuffer<Real> sums(largest, chunking.groups.size * plan.bands.size, Lanes::kPixels);
    while (tasks.next()) {
      int64_t index = tasks.index();
      const Range band = plan.bands.take(index);
      const Range groups = chunking.groups.take(index);
      const Tile tile = plan.tiling[index];
      const int first_output = groups.first * pass.outputs + band.first;

      for_each_part(columns, chunking, tile, groups, [&](const Part& part) {
        const Real* matrix = filter.matrix(groups.first + part.group, band.first / plan.bands.size,
                                           part.channel_part, part.tap_part);
        const int64_t tap_stride = int64_t{part.channels} * kBlockRows;
        const int row = part.group * band.count;
        const bool first = part.channel_part == 0 && part.tap_part == 0;
        k.multiply({band.count, part.live_taps.count * part.channels, part.pixels.count,
                    matrix + (part.live_taps.first - part.taps.first) * tap_stride,
                    part.taps.count * tap_stride, 1, kBlockRows, columns.data(), columns.stride(),
                    sums.data() + row * sums.stride() + part.pixels.first, sums.stride(),
                    first ? bias.data() + first_output + row : nullptr});
      });
      sums.store(pass.target, tile, first_output, groups.count * band.count);
    }
  });
}

// The transposed filter times the output's gradient is the gradient of the weighted columns. Its
// product with the unweighted columns, summed over channels, is that of the table.
template <typename Real>
void dense_tap_gradient(const Pass& forward, const Image& grad_taps) {
  const Kernels<Real>& k = kernels<Real>();
  Pass pass = forward;
  pass.table = {};
  const Chunking chunking(pass);
  const int threads = threads_for(pass.multiply_adds());
  const Plan plan = plan_tasks(pass, 1, false, threads);
  const PackedFilter<Real> filter(pass, chunking, plan.bands, true);
  const Scratch<Real> zeros(chunking.rows(), 0), ones(chunking.channels.size, 1);

  share_tasks(plan.tiling.count(), threads, [&](Tasks& tasks) {
    const Tile& largest = plan.tiling.largest();
    Columns<Real> columns(pass, chunking, largest, k.block_lanes);
    const TileBuffer<Real> grad(largest, chunking.groups.size * pass.outputs, Lanes::kPixels);
    const TileBuffer<Real> sums(largest, pass.sweep.taps(), Lanes::kPixels);
    const int64_t stride = columns.stride();
    const Scratch<Real> grad_columns(chunking.rows() * stride);
    while (tasks.next()) {
      const Tile tile = plan.tiling[tasks.index()];
      sums.fill(0);
      for (int i = 0; i < chunking.groups.count(); ++i) {
        const Range groups = chunking.groups[i];
        grad.load(pass.target, tile, groups.first * pass.outputs, groups.count * pass.outputs);
        for_each_part(columns, chunking, tile, groups, [&](const Part& part) {
          k.multiply({part.taps.count * part.channels, pass.outputs, part.pixels.count,
                      filter.matrix(groups.first + part.group, 0, part.channel_part, part.tap_part),
                      int64_t{pass.outputs} * kBlockRows, 1, kBlockRows,
                      grad.data() + grad.stride() * part.group * pass.outputs + part.pixels.first,
                      grad.stride(), grad_columns.data(), stride, zeros.data()});
          for (int t = part.live_taps.first; t < part.live_taps.end(); ++t) {
            const int64_t offset = stride * part.channels * (t - part.live_taps.first);
            k.stencil_gradient(
                {{1, part.channels, part.pixels.count, columns.data(), stride, &offset, ones.data(),
                  0},
                 grad_columns.data() + stride * part.channels * (t - part.taps.first),
                 stride,
                 sums.data() + t * sums.stride() + part.pixels.first,
                 0});
          }
        });
      }
      sums.store(grad_taps, tile, 0, pass.sweep.taps());
    }
  });
}

template void run_dense<float>(const Pass&);
template void run_dense<double>(const Pass&);
template void dense_tap_gradient<float>(const Pass&, const Image&);
template void dense_tap_gradient<double>(const Pass&, const Image&);

}  // namespace daconv::cpu
