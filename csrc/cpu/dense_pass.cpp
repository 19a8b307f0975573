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
  constexpr int kTileColumns = 80;  // several rows share their halo
  // From the most efficient to the most numerous. The results do not depend on the choice.
  struct Size {
    int pixels, outputs;
  };
  constexpr std::array<Size, 7> kSizes = {
      {{320, 256}, {160, 256}, {160, 128}, {160, 64}, {80, 64}, {80, 32}, {48, 32}}};
  for (size_t i = 0;; ++i) {
    const Size size = kSizes.at(i);
    const Plan plan{
        Tiling(pass.sweep, {size.pixels, kTileColumns}),
        even_parts(pass.outputs, split_outputs ? size.outputs : pass.outputs, kChannelUnit)};
    const int64_t tasks = plan.tiling.count() * plan.bands.count() * tasks_per_band;
    if (enough_tasks(tasks, threads) || i + 1 == kSizes.size()) return plan;
  }
}

struct Task {
  Tile tile;
  Range groups, band;
};

// One chunk of the weighted columns, for one register block of pixels.
template <typename Real>
struct Part {
  int group;   // counts from the task's first
  bool first;  // of the group's chunks
  int channels;
  Range taps, live_taps, pixels;
  const Real* matrix;
};

// One thread's walk over the columns.
template <typename Real>
class ColumnWalker {
 public:
  ColumnWalker(const Pass& pass, const Chunking& chunking, const Plan& plan,
               const PackedFilter<Real>& filter)
      : columns(pass, chunking, plan.tiling.largest(), kernels<Real>().block_lanes),
        pass_(pass),
        chunking_(chunking),
        plan_(plan),
        filter_(filter),
        own_matrix_(filter.own_scratch()) {}

  // `next` is the task that will probably follow. The next copy to or from the target is that of
  // `copied`.
  template <typename Use>
  void for_each_part(const Task& task, const Task& next, const Task& copied, const Use& use) {
    const Parts& channels = chunking_.channels;
    const Parts pixels{task.tile.pixels(), kernels<Real>().block_lanes};
    columns.move_to(task.tile);
    for (int c = 0; c < channels.count(); ++c) {
      columns.load(task.groups, channels[c]);
      ahead.clear();
      if (c + 1 < channels.count()) {
        columns.expect(task.tile, task.groups, channels[c + 1], ahead);
      } else {
        columns.expect(next.tile, next.groups, channels[0], ahead);
        ahead.add(
            copied.tile.of(pass_.target, copied.groups.first * pass_.outputs + copied.band.first),
            copied.tile.extent(copied.groups.count * copied.band.count));
      }
      for (int g = 0; g < task.groups.count; ++g) {
        for (int t = 0; t < chunking_.taps.count(); ++t) {
          const int64_t index =
              filter_.index(task.groups.first + g, task.band.first / plan_.bands.size, c, t);
          const Range taps = chunking_.taps[t];
          Part<Real> part{g,
                          c == 0 && t == 0,
                          channels[c].count,
                          taps,
                          columns.live(taps),
                          {},
                          filter_.matrix(index, own_matrix_, ahead)};
          for (int p = 0; p < pixels.count(); ++p) {
            part.pixels = pixels[p];
            columns.build(g, part.live_taps, part.pixels);
            use(part);
          }
        }
      }
    }
  }

  Columns<Real> columns;
  Lookahead ahead;

 private:
  const Pass& pass_;
  const Chunking& chunking_;
  const Plan& plan_;
  const PackedFilter<Real>& filter_;
  Scratch<Real> own_matrix_;
};

Task task_at(const Plan& plan, const Chunking& chunking, int64_t index) {
  const Range band = plan.bands.take(index);
  const Range groups = chunking.groups.take(index);
  return {plan.tiling[index], groups, band};
}

}  // namespace

template <typename Real>
void run_dense(const Pass& pass) {
  const Chunking chunking(pass);
  const int threads = threads_for(pass.multiply_adds());
  // Groups that are loaded together are also stored together, and so need all their outputs.
  const Plan plan = plan_tasks(pass, chunking.groups.count(), chunking.groups.size == 1, threads);
  const PackedFilter<Real> filter(pass, chunking, plan.bands, false, plan.tiling.count());
  const Scratch<Real> bias = load_bias<Real>(pass.bias, pass.groups * pass.outputs);
  const int64_t count = plan.tiling.count() * chunking.groups.count() * plan.bands.count();

  share_tasks(count, threads, [&](Tasks& tasks) {
    ColumnWalker<Real> walker(pass, chunking, plan, filter);
    const TileBuffer<Real> sums(plan.tiling.largest(), chunking.groups.size * plan.bands.size,
                                Lanes::kPixels);
    while (tasks.next()) {
      const Task task = task_at(plan, chunking, tasks.index());
      const int first_output = task.groups.first * pass.outputs + task.band.first;
      const Task next = task_at(plan, chunking, tasks.index() + 1);
      walker.for_each_part(task, next, task, [&](const Part<Real>& part) {
        const int skipped = (part.live_taps.first - part.taps.first) * part.channels;
        const int row = part.group * task.band.count;
        kernels<Real>().multiply(
            {task.band.count, part.live_taps.count * part.channels, part.pixels.count,
             part.matrix + skipped, filter.stride(), walker.columns.data(), walker.columns.stride(),
             sums.data() + row * sums.stride() + part.pixels.first, sums.stride(),
             part.first ? bias.data() + first_output + row : nullptr, walker.ahead.upcoming()});
      });
      sums.store(pass.target, task.tile, first_output, task.groups.count * task.band.count);
    }
  });
}

// The transposed filter times the output's gradient is the gradient of the weighted columns. Its
// product with the unweighted columns, summed over channels, is that of the table.
template <typename Real>
void dense_tap_gradient(const Pass& forward) {
  const Kernels<Real>& k = kernels<Real>();
  Pass pass = forward;
  pass.table = {};
  const Chunking chunking(pass);
  const int threads = threads_for(pass.multiply_adds());
  const Plan plan = plan_tasks(pass, 1, false, threads);
  const PackedFilter<Real> filter(pass, chunking, plan.bands, true, plan.tiling.count());
  const Scratch<Real> zeros(chunking.rows(), 0), ones(chunking.channels.size, 1);

  share_tasks(plan.tiling.count(), threads, [&](Tasks& tasks) {
    const Tile& largest = plan.tiling.largest();
    ColumnWalker<Real> walker(pass, chunking, plan, filter);
    const TileBuffer<Real> grad(largest, chunking.groups.size * pass.outputs, Lanes::kPixels);
    const TileBuffer<Real> sums(largest, pass.sweep.taps(), Lanes::kPixels);
    const int64_t stride = walker.columns.stride();
    const Scratch<Real> grad_columns(chunking.rows() * stride);
    const auto add_part = [&](const Part<Real>& part) {
      const int64_t skipped = int64_t{part.live_taps.first - part.taps.first} * part.channels;
      k.multiply({part.live_taps.count * part.channels, pass.outputs, part.pixels.count,
                  part.matrix + skipped * filter.stride(), filter.stride(),
                  grad.data() + grad.stride() * part.group * pass.outputs + part.pixels.first,
                  grad.stride(), grad_columns.data(), stride, zeros.data(),
                  walker.ahead.upcoming()});
      for (int t = 0; t < part.live_taps.count; ++t) {
        const StencilTap tap{part.live_taps.first + t, stride * part.channels * t, 0};
        const StencilTerms<Real> terms{
            &tap, 1, part.channels, part.pixels.count, walker.columns.data(), stride, ones.data()};
        k.stencil_gradient({terms, grad_columns.data() + tap.source, stride,
                            sums.data() + part.pixels.first, sums.stride(),
                            walker.ahead.upcoming()});
      }
    };
    while (tasks.next()) {
      sums.fill(0);
      for (int i = 0; i < chunking.groups.count(); ++i) {
        const int64_t index = tasks.index() * chunking.groups.count() + i;
        const Task task = task_at(plan, chunking, index), next = task_at(plan, chunking, index + 1);
        grad.load(pass.target, task.tile, task.groups.first * pass.outputs,
                  task.groups.count * pass.outputs);
        walker.for_each_part(task, next, next, add_part);
      }
      sums.store(forward.table, plan.tiling[tasks.index()], 0, pass.sweep.taps());
    }
  });
}

template void run_dense<float>(const Pass&);
template void run_dense<double>(const Pass&);
template void dense_tap_gradient<float>(const Pass&);
template void dense_tap_gradient<double>(const Pass&);

}  // namespace daconv::cpu
