// The source pixels that a tile reads, in scratch memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cpu/lookahead.h"
#include "cpu/strips.h"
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

  const Tile& tile() const { return here_.tile; }
  const View& view() const { return view_; }
  const int64_t* tap_offsets() const { return tap_offsets_.data(); }
  const Real* at(int sample, int channel, int row) const {
    return view_.at<Real>(sample, channel, row, 0);
  }

  // Returns whether the tile is another than before.
  bool move_to(const Tile& tile) {
    if (tile.starts_like(here_.tile)) return false;
    if (place(tile, here_)) buffer_.fill(outside_);
    return true;
  }

  void load(const Image& source, int first_channel, int channels) const {
    for_each_box(here_, source, first_channel, channels, cpu::load<Real>);
  }

  // Announces a later `load`.
  void expect(const Tile& tile, const Image& source, int first_channel, int channels,
              Lookahead& ahead) {
    if (!tile.starts_like(next_.tile)) place(tile, next_);
    for_each_box(next_, source, first_channel, channels,
                 [&](const Image& from, const View& /*to*/, const Extent& extent) {
                   ahead.add(from, extent);
                 });
  }

  // For a patch of one channel.
  template <typename Change>
  void change_each(const Change& change) const {
    std::transform(buffer_.data(), buffer_.data() + view_.n * largest_.samples, buffer_.data(),
                   change);
  }

 private:
  struct Place {
    Tile tile{-1, 0, 0, 0, 0, 0};
    std::vector<Strip> rows, columns;
  };

  template <typename Visit>
  void for_each_box(const Place& at, const Image& source, int first_channel, int channels,
                    const Visit& visit) const {
    for (const Strip& y : at.rows) {
      for (const Strip& x : at.columns) {
        View to = view_;
        to.data = view_.at<Real>(0, 0, y.slot, x.slot);
        const Image from = source.from(at.tile.sample, first_channel, y.source, x.source);
        visit(from.every(sweep_.y.step, sweep_.x.step), to,
              Extent{at.tile.samples, channels, y.count, x.count});
      }
    }
  }

  // Returns whether some slots lie outside the image.
  bool place(const Tile& tile, Place& at) const {
    at.tile = tile;
    const bool cut_y = clip(y_, sweep_.y, tile.row, largest_.rows - tile.rows, at.rows);
    const bool cut_x = clip(x_, sweep_.x, tile.column, largest_.columns - tile.columns, at.columns);
    return cut_y || cut_x;
  }

  // Lists the strips' parts inside the image, and returns whether anything was cut off.
  static bool clip(const Strips& all, const Walk& walk, int first_target, int unused_targets,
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
  Place here_, next_;
};

}  // namespace daconv::cpu
