// Some channels of a tile in scratch memory.
#pragma once

#include <cstdint>

#include "cpu/image.h"
#include "cpu/scratch.h"
#include "cpu/strips.h"
#include "cpu/tiling.h"

namespace daconv::cpu {

// What the lanes of a vector run along.
enum class Lanes : std::uint8_t {
  kPixels,   // from one row into the next
  kColumns,  // each row starts a new vector
  kChannels,
};

template <typename Real>
class TileBuffer {
 public:
  TileBuffer(const Tile& largest, int channels, Lanes lanes)
      : lanes_(lanes),
        stride_(padded_stride<Real>(lanes == Lanes::kChannels ? channels : slots(largest))),
        scratch_(stride_ * (lanes == Lanes::kChannels ? slots(largest) : channels), 0) {}

  Real* data() const { return scratch_.data(); }
  // Between pixels under Lanes::kChannels, and otherwise between channels.
  int64_t stride() const { return stride_; }
  void fill(Real value) const { scratch_.fill(value); }

  View view(const Tile& tile) const {
    const int64_t pixel = lanes_ == Lanes::kChannels ? stride_ : 1;
    const int64_t row = pitch(tile) * pixel;
    return {data(), tile.rows * row, lanes_ == Lanes::kChannels ? 1 : stride_, row, pixel};
  }

  void load(const Image& image, const Tile& tile, int first_channel, int channels) const {
    cpu::load<Real>(tile.of(image, first_channel), view(tile), tile.extent(channels));
  }
  void store(const Image& image, const Tile& tile, int first_channel, int channels) const {
    cpu::store<Real>(view(tile), tile.of(image, first_channel), tile.extent(channels));
  }

  // The tile's tap weights, with a channel for each of the pass's taps.
  void load_table(const Pass& pass, const Tile& tile) const {
    const Sweep& sweep = pass.sweep;
    if (!pass.table_at_source) return load(pass.table, tile, 0, sweep.taps());
    fill(0);
    for (int tap = 0; tap < sweep.taps(); ++tap) {
      const Walk::Tap& y = sweep.y_tap(tap);
      const Walk::Tap& x = sweep.x_tap(tap);
      const Strip rows = Strip{int64_t{tile.row} + y.offset, 0, tile.rows}.clipped(sweep.y);
      const Strip columns =
          Strip{int64_t{tile.column} + x.offset, 0, tile.columns}.clipped(sweep.x);
      if (rows.count == 0 || columns.count == 0) continue;
      View to = view(tile);
      to.data = to.at<Real>(0, tap, rows.slot, columns.slot);
      const int channel = y.index * pass.kernel_width + x.index;
      cpu::load<Real>(pass.table.from(tile.sample, channel, rows.source, columns.source), to,
                      {tile.samples, 1, rows.count, columns.count});
    }
  }

 private:
  int64_t pitch(const Tile& tile) const {
    return round_up(tile.columns, lanes_ == Lanes::kColumns ? kernels<Real>().lanes : 1);
  }
  int64_t slots(const Tile& tile) const { return pitch(tile) * tile.rows * tile.samples; }

  Lanes lanes_;
  int64_t stride_;
  Scratch<Real> scratch_;
};

// The bias of every target channel, or zeros.
template <typename Real>
Scratch<Real> load_bias(const Pass& pass) {
  const int channels = pass.groups * pass.outputs;
  Scratch<Real> bias(channels, 0);
  if (pass.bias) load<Real>(pass.bias, {bias.data(), 0, 1, 0, 0}, {1, channels, 1, 1});
  return bias;
}

}  // namespace daconv::cpu
