// The source pixels that a tile reads, in scratch memory.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/tile_buffer.h"

namespace daconv::cpu {

// Padding, stride, dilation, layout and type all end here: target (n, y, x) of the tile finds its
// tap at view().offset(n, channel, y, x) + tap_offsets()[tap].
template <typename Real>
class Patch {
 public:
  Patch(const Sweep& sweep, const Tile& largest, int channels, bool channel_lanes, Real outside = 0)
      : sweep_(sweep),
        largest_(largest),
        y_(sweep.y, largest.rows),
        x_(sweep.x, largest.columns),
        slots_{0, 0, 0, largest.samples, y_.slots, x_.slots},
        buffer_(slots_, channels, channel_lanes ? Lanes::kChannels : Lanes::kPixels),
        view_(buffer_.view(slots_)),
        outside_(outside) {
    tap_offsets_.reserve(sweep.taps());
    for (const int row : y_.tap_slots) {
      for (const int column : x_.tap_slots) tap_offsets_.push_back(view_.offset(0, 0, row, column));
    }
  }

  const View& view() const { return view_; }
  const int64_t* tap_offsets() const { return tap_offsets_.data(); }
  const Real* at(int sample, int channel, int row) const {
    return view_.at<Real>(sample, channel, row, 0);
  }

  // Returns whether the tile is another than before.
  bool move_to(const Tile& tile) {
    if (tile.starts_like(tile_)) return false;
    tile_ = tile;
    const bool cut_y = place(y_, sweep_.y, tile.row, largest_.rows - tile.rows, rows_);
    const bool cut_x = place(x_, sweep_.x, tile.column, largest_.columns - tile.columns, columns_);
    if (cut_y || cut_x) buffer_.fill(outside_);
    return true;
  }

  void load(const Image& source, int first_channel, int channels) const {
    for (const Strip& y : rows_) {
      for (const Strip& x : columns_) {
        View to = view_;
        to.data = view_.at<Real>(0, 0, y.slot, x.slot);
        const Image from = source.from(tile_.sample, first_channel, y.source, x.source);
        cpu::load<Real>(from.every(sweep_.y.step, sweep_.x.step), to,
                        {tile_.samples, channels, y.count, x.count});
      }
    }
  }

 private:
  // Lists the strips' parts inside the image, and returns whether anything was cut off.
  static bool place(const Strips& all, const Walk& walk, int first_target, int unused_targets,
                    std::vector<Strip>& inside) {
    bool cut = false;
    inside.clear();
    for (Strip strip : all.strips) {
      strip.source += int64_t{first_target} * walk.step;
      strip.count -= unused_targets;
      const Strip part = strip.clipped(walk);
      cut = cut || part.count < strip.count;
      if (part.count > 0) inside.push_back(part);
    }
    return cut;
  }

  const Sweep& sweep_;
  Tile largest_;
  Strips y_, x_;
  Tile slots_;
  TileBuffer<Real> buffer_;
  View view_;
  Real outside_;
  std::vector<int64_t> tap_offsets_;
  Tile tile_{-1, 0, 0, 0, 0, 0};
  std::vector<Strip> rows_, columns_;
};

}  // namespace daconv::cpu
