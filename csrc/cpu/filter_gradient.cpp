// The gradients of the filter and the bias. A task sums one block of the filter over one split of
// the pixels. Splits depend on the shape alone, so the bits do not depend on the number of threads.
#include <optional>

#include "cpu/columns.h"
#include "cpu/primitives.h"
#include "cpu/stencil_rows.h"
#include "cpu/threads.h"

namespace daconv::cpu {
namespace {

constexpr TileLimits kDenseTile{256, 64};
constexpr TileLimits kDepthwiseTile{256, 32};
constexpr int kPixelsPerProduct = 128;

struct Block {
  Range groups, outputs, inputs;
};

// A block's sums lie as [group][chunk's channels][tap][channel][output], and then those of the
// bias. A depthwise layer counts as one group with one input.
template <typename Real>
struct Plan {
  Plan(const Pass& pass, bool with_filter, int threads)
      : depthwise(pass.depthwise()),
        taps(with_filter ? pass.sweep.taps() : 0),
        chunking(pass),
        tiling(pass.sweep, depthwise ? kDepthwiseTile : kDenseTile),
        splits(plan_splits(pass)),
        groups(depthwise ? Parts{1, 1} : chunking.groups) {
    // From the most efficient to the most numerous.
    struct Size {
      int outputs, rows;
    };
    constexpr std::array<Size, 6> kSizes = {
        {{256, 320}, {128, 320}, {128, 160}, {64, 160}, {32, 160}, {16, 160}}};
    constexpr int kDepthwiseOutputs = 128;
    for (const Size size : kSizes) {
      const int limit = groups.size > 1 ? pass.outputs : size.outputs;
      outputs = depthwise
                    ? even_parts(pass.groups, std::min(limit, kDepthwiseOutputs), kChannelUnit)
                    : even_parts(pass.outputs, limit, kChannelUnit);
      const int channels = taps > 0 ? std::max(size.rows / taps, 1) : pass.inputs;
      const int unit = chunking.channels.size;
      inputs = even_parts(pass.inputs, std::max(channels / unit, 1) * unit, unit);
      if (enough_tasks(2 * blocks() * splits.count(), threads)) break;
    }
    stride = padded_stride<Real>(outputs.size);
  }

  // Each split costs a copy of the filter, which has to be cleared and added up.
  Parts plan_splits(const Pass& pass) const {
    constexpr int64_t kMostSplits = 64, kFewestPixels = 512, kMostWeights = 1 << 20;
    const int64_t weights = int64_t{pass.groups} * pass.outputs * pass.inputs * pass.sweep.taps();
    const int64_t wanted =
        std::min({kMostSplits, pass.sweep.pixels() / kFewestPixels, kMostWeights / weights + 1});
    const int tiles = static_cast<int>(tiling.count());
    return {tiles, ceil_div(tiles, std::max(static_cast<int>(wanted), 1))};
  }

  int64_t blocks() const { return int64_t{groups.count()} * outputs.count() * inputs.count(); }
  Block block(int64_t index) const {
    const Range block_inputs = inputs.take(index);
    const Range block_outputs = outputs.take(index);
    return {groups[index], block_outputs, block_inputs};
  }
  int first_output(const Block& block) const {
    return block.groups.first * outputs.total + block.outputs.first;
  }

  // Where the sums of a group's channels start. Both count from the block's first.
  int64_t offset(int group, int channel) const {
    return (int64_t{group} * inputs.size + channel) * taps * stride;
  }
  int64_t bias_offset() const { return offset(groups.size, 0); }
  int64_t block_size() const { return bias_offset() + groups.size * stride; }

  bool depthwise;
  int taps;
  Chunking chunking;
  Tiling tiling;
  Parts splits, groups, outputs{}, inputs{};
  int64_t stride = 0;
};

// One thread's scratch memory, and the sums that it takes over a tile.
template <typename Real>
class Summer {
 public:
  Summer(const Pass& pass, const Plan<Real>& plan)
      : pass_(pass),
        plan_(plan),
        grad_(plan.tiling.largest(), plan.groups.size * plan.outputs.size, Lanes::kChannels),
        ones_(plan.tiling.largest().pixels(), 1) {
    const Tile& largest = plan.tiling.largest();
    if (plan.taps == 0) return;
    if (!plan.depthwise) {
      columns_.emplace(pass, plan.chunking, largest, kPixelsPerProduct);
    } else if (RowsInPlace<Real>::suits(pass)) {
      in_place_.emplace(pass);
    } else {
      staged_.emplace(pass, largest, plan.outputs.size);
    }
  }

  void add_tile(const Block& block, const Tile& tile, const Tile& next, Real* sums,
                Real* bias_sums) {
    if (in_place_) return add_in_place(*in_place_, block, tile, sums, bias_sums);
    const int first = plan_.first_output(block), outputs = block.groups.count * block.outputs.count;
    grad_.load(pass_.target, tile, first, outputs);
    add_bias(grad_.data(), grad_.stride(), tile.pixels(), outputs, bias_sums);
    ahead_.clear();
    ahead_.add(next.of(pass_.target, first), next.extent(outputs));
    if (columns_) add_dense(*columns_, block, tile, next, sums);
    if (staged_) add_staged(*staged_, block, tile, next, sums);
  }

 private:
  struct Staged {
    Staged(const Pass& pass, const Tile& largest, int channels)
        : patch(pass.sweep, largest, channels, true),
          table(largest, pass.sweep.taps(), Lanes::kPixels),
          taps(patch_taps(patch, pass.sweep.taps(), table.stride())) {}

    Patch<Real> patch;
    TileBuffer<Real> table;
    std::vector<StencilTap> taps;
  };

  void add_bias(const Real* grad, int64_t stride, int pixels, int outputs, Real* sums) {
    if (!sums) return;
    k_.multiply(
        {1, pixels, outputs, ones_.data(), 0, grad, stride, sums, 0, nullptr, ahead_.upcoming()});
  }

  void add_dense(Columns<Real>& columns, const Block& block, const Tile& tile, const Tile& next,
                 Real* sums) {
    const Chunking& chunking = plan_.chunking;
    const Parts pixels = even_parts(tile.pixels(), kPixelsPerProduct, k_.lanes);
    const int unit = chunking.channels.size;
    columns.move_to(tile);
    for (int c = 0; c < block.inputs.count; c += unit) {
      const Range channels = chunking.channels[(block.inputs.first + c) / unit];
      const bool last = c + unit >= block.inputs.count;
      columns.load(block.groups, channels);
      if (c > 0) ahead_.clear();
      columns.expect(last ? next : tile, block.groups,
                     chunking.channels[(last ? block.inputs.first : channels.end()) / unit],
                     ahead_);
      for (int g = 0; g < block.groups.count; ++g) {
        for (int t = 0; t < chunking.taps.count(); ++t) {
          const Range taps = columns.live(chunking.taps[t]);
          Real* result = sums + plan_.offset(g, c) + plan_.stride * taps.first * channels.count;
          for (int p = 0; p < pixels.count(); ++p) {
            columns.build(g, taps, pixels[p]);
            const Real* grad = grad_.data() + pixels[p].first * grad_.stride();
            k_.multiply({taps.count * channels.count, pixels[p].count, block.outputs.count,
                         columns.data(), columns.stride(), grad + int64_t{g} * block.outputs.count,
                         grad_.stride(), result, plan_.stride, nullptr, ahead_.upcoming()});
          }
        }
      }
    }
  }

  void add_staged(Staged& staged, const Block& block, const Tile& tile, const Tile& next,
                  Real* sums) {
    auto& [patch, table, taps] = staged;
    if (patch.move_to(tile)) table.load_table(pass_, tile);
    patch.load(pass_.source, block.outputs.first, block.outputs.count);
    patch.expect(next, pass_.source, block.outputs.first, block.outputs.count, ahead_);
    const View table_view = table.view(tile), grad_view = grad_.view(tile);
    for (int n = 0; n < tile.samples; ++n) {
      for (int y = 0; y < tile.rows; ++y) {
        const StencilTerms<Real> terms{taps.data(),
                                       plan_.taps,
                                       tile.columns,
                                       block.outputs.count,
                                       patch.at(n, 0, y),
                                       patch.view().x,
                                       table_view.at<Real>(n, 0, y, 0)};
        k_.stencil_gradient({terms, grad_view.at<Real>(n, 0, y, 0), grad_.stride(), sums,
                             plan_.stride, ahead_.upcoming()});
      }
    }
  }

  void add_in_place(RowsInPlace<Real>& rows, const Block& block, const Tile& tile, Real* sums,
                    Real* bias_sums) {
    const int64_t stride = pass_.target.view.x;
    rows.for_each_run(tile, block.outputs, [&](const StencilTerms<Real>& terms, const Real* grad) {
      k_.stencil_gradient({terms, grad, stride, sums, plan_.stride, ahead_.upcoming()});
      add_bias(grad, stride, terms.rows, terms.lanes, bias_sums);
    });
  }

  const Kernels<Real>& k_ = kernels<Real>();
  const Pass& pass_;
  const Plan<Real>& plan_;
  TileBuffer<Real> grad_;
  Scratch<Real> ones_;
  Lookahead ahead_;
  std::optional<Columns<Real>> columns_;
  std::optional<RowsInPlace<Real>> in_place_;
  std::optional<Staged> staged_;
};

template <typename Real>
void store_filter_block(const Plan<Real>& plan, const Block& block, Real* sums, int kernel_width,
                        const Image& grad_weight) {
  const Parts& parts = plan.chunking.channels;
  for (int g = 0; g < block.groups.count; ++g) {
    for (int c = 0; c < block.inputs.count; c += parts.size) {
      const Range channels = parts[(block.inputs.first + c) / parts.size];
      const int64_t tap = channels.count * plan.stride;
      const int output = plan.first_output(block) + g * block.outputs.count;
      store<Real>({sums + plan.offset(g, c), 1, plan.stride, kernel_width * tap, tap},
                  grad_weight.from(output, channels.first, 0, 0),
                  {block.outputs.count, channels.count, plan.taps / kernel_width, kernel_width});
    }
  }
}

}  // namespace

template <typename Real>
void weight_gradient(const Pass& pass, const Image& grad_weight, const Image& grad_bias) {
  const int threads = threads_for(pass.multiply_adds());
  const Plan<Real> plan(pass, static_cast<bool>(grad_weight), threads);
  const int64_t size = plan.block_size(), blocks = plan.blocks(), splits = plan.splits.count();
  const auto has_bias = [&](const Block& block) { return grad_bias && block.inputs.first == 0; };
  const auto store_block = [&](const Block& block, Real* sums) {
    if (grad_weight) store_filter_block(plan, block, sums, pass.kernel_width, grad_weight);
    if (!has_bias(block)) return;
    store<Real>({sums + plan.bias_offset(), 0, 1, 0, 0},
                grad_bias.from(0, plan.first_output(block), 0, 0),
                {1, block.groups.count * block.outputs.count, 1, 1});
  };

  const Scratch<Real> partial_sums(splits > 1 ? splits * blocks * size : 0);
  share_tasks(splits * blocks, threads, [&](Tasks& tasks) {
    Summer<Real> summer(pass, plan);
    const Scratch<Real> own_sums(splits > 1 ? 0 : size);
    while (tasks.next()) {
      const Block block = plan.block(tasks.index() % blocks);
      const Range tiles = plan.splits[tasks.index() / blocks];
      Real* sums = splits > 1 ? partial_sums.data() + tasks.index() * size : own_sums.data();
      std::fill_n(sums, size, Real{0});
      for (int i = tiles.first; i < tiles.end(); ++i) {
        summer.add_tile(block, plan.tiling[i], plan.tiling[i + 1], sums,
                        has_bias(block) ? sums + plan.bias_offset() : nullptr);
      }
      if (splits == 1) store_block(block, sums);
    }
  });
  if (splits == 1) return;

  share_tasks(blocks, threads, [&](Tasks& tasks) {
    while (tasks.next()) {
      Real* sums = partial_sums.data() + tasks.index() * size;
      for (int64_t split = 1; split < splits; ++split) {
        const Real* other = sums + split * blocks * size;
        for (int64_t i = 0; i < size; ++i) sums[i] += other[i];
      }
      store_block(plan.block(tasks.index()), sums);
    }
  });
}

template void weight_gradient<float>(const Pass&, const Image&, const Image&);
template void weight_gradient<double>(const Pass&, const Image&, const Image&);

}  // namespace daconv::cpu
