// A tile's tap weights in scratch memory, with a channel for each of the pass's taps.
#pragma once

#include <optional>

#include "cpu/depth_weigher.h"
#include "cpu/strips.h"

namespace daconv::cpu {

template <typename Real>
class TileTable : public TileBuffer<Real> {
 public:
  TileTable(const Pass& pass, const Tile& largest, Lanes lanes)
      : TileBuffer<Real>(largest, pass.sweep.taps(), lanes) {
    if (pass.similarity) weigher_.emplace(*pass.similarity, pass.depth_sweep, largest);
    if (pass.similarity && pass.table) factors_.emplace(largest, pass.sweep.taps(), lanes);
    if (!pass.similarity && !pass.table) this->fill(1);
  }

  // Those that `channel` is weighed by. A pass with neither table nor depth has ones.
  void move_to(const Pass& pass, const Tile& tile, int channel = 0) {
    if (pass.table) copy(pass, pass.table_of(channel), tile, factors_ ? *factors_ : *this);
    if (weigher_) weigher_->weigh(tile, this->view(tile));
    if (!factors_) return;
    Real* weights = this->data();
    const Real* factors = factors_->data();
    for (int64_t i = 0, end = this->stride() * pass.sweep.taps(); i < end; ++i)
      weights[i] *= factors[i];
  }

 private:
  static void copy(const Pass& pass, const Image& table, const Tile& tile,
                   const TileBuffer<Real>& buffer) {
    const Sweep& sweep = pass.sweep;
    if (!pass.table_at_source) return buffer.load(table, tile, 0, sweep.taps());
    buffer.fill(0);
    for (int tap = 0; tap < sweep.taps(); ++tap) {
      const Walk::Tap& y = sweep.y_tap(tap);
      const Walk::Tap& x = sweep.x_tap(tap);
      const Strip rows = Strip{int64_t{tile.row} + y.offset, 0, tile.rows}.clipped(sweep.y);
      const Strip columns =
          Strip{int64_t{tile.column} + x.offset, 0, tile.columns}.clipped(sweep.x);
      if (rows.count == 0 || columns.count == 0) continue;
      View to = buffer.view(tile);
      to.data = to.at<Real>(0, tap, rows.slot, columns.slot);
      const int channel = y.index * pass.kernel_width + x.index;
      cpu::load<Real>(table.from(tile.sample, channel, rows.source, columns.source), to,
                      {tile.samples, 1, rows.count, columns.count});
    }
  }

  std::optional<DepthWeigher<Real>> weigher_;
  std::optional<TileBuffer<Real>> factors_;
};

}  // namespace daconv::cpu
