// One tile's terms of the filter's and the bias's gradients.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/columns.h"
#include "cpu/filter_plan.h"
#include "cpu/stencil_rows.h"

namespace daconv::cpu {

// With a register block's outputs, this many fit the first-level cache.
constexpr int kPixelsPerProduct = 128;

// Holds one thread's scratch memory. Lanes run along the outputs.
template <typename Real>
class FilterSummer {
 public:
  FilterSummer(const Pass& pass, const FilterPlan<Real>& plan)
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

  void add_tile(const FilterBlock& block, const Tile& tile, const Tile& next, Real* sums,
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
          table(pass, largest, Lanes::kPixels),
          taps(patch_taps(patch, pass.sweep.taps(), table.stride())) {}

    Patch<Real> patch;
    TileTable<Real> table;
    std::vector<StencilTap> taps;
  };

  void add_bias(const Real* grad, int64_t stride, int pixels, int outputs, Real* sums) {
    if (!sums) return;
    k_.multiply(
        {1, pixels, outputs, ones_.data(), 0, grad, stride, sums, 0, nullptr, ahead_.upcoming()});
  }

  void add_dense(Columns<Real>& columns, const FilterBlock& block, const Tile& tile,
                 const Tile& next, Real* sums) {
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

  void add_staged(Staged& staged, const FilterBlock& block, const Tile& tile, const Tile& next,
                  Real* sums) {
    auto& [patch, table, taps] = staged;
    if (patch.move_to(tile)) table.move_to(pass_, tile);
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

  void add_in_place(RowsInPlace<Real>& rows, const FilterBlock& block, const Tile& tile, Real* sums,
                    Real* bias_sums) {
    const int64_t stride = pass_.target.view.x;
    rows.for_each_run(tile, block.outputs, [&](const StencilTerms<Real>& terms, const Real* grad) {
      k_.stencil_gradient({terms, grad, stride, sums, plan_.stride, ahead_.upcoming()});
      add_bias(grad, stride, terms.rows, terms.lanes, bias_sums);
    });
  }

  const Kernels<Real>& k_ = kernels<Real>();
  const Pass& pass_;
  const FilterPlan<Real>& plan_;
  TileBuffer<Real> grad_;
  Scratch<Real> ones_;
  Lookahead ahead_;
  std::optional<Columns<Real>> columns_;
  std::optional<RowsInPlace<Real>> in_place_;
  std::optional<Staged> staged_;
};

}  // namespace daconv::cpu
