// Weighted columns, built in parts that fit the first-level cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "cpu/chunking.h"
#include "cpu/tile_table.h"

namespace daconv::cpu {

template <typename Real>
class Columns {
 public:
  // `width` is the most pixels that are built at once, in whole vectors.
  Columns(const Pass& pass, const Chunking& chunking, const Tile& largest, int width)
      : pass_(pass),
        patch_(pass.sweep, largest, chunking.groups.size * chunking.channels.size, false),
        table_(pass, largest, Lanes::kPixels),
        stride_(padded_stride<Real>(std::min(width, largest.pixels()))),
        columns_(chunking.rows() * stride_) {}

  const Real* data() const { return columns_.data(); }
  int64_t stride() const { return stride_; }

  void move_to(const Tile& tile) {
    if (!patch_.move_to(tile)) return;
    table_.move_to(pass_, tile);
    list_pieces(tile);
    find_live_taps(tile);
  }

  // Several groups come with all their channels.
  void load(Range groups, Range channels) {
    channels_ = channels.count;
    patch_.load(pass_.source, groups.first * pass_.inputs + channels.first,
                groups.count * channels.count);
  }

  void expect(const Tile& tile, Range groups, Range channels, Lookahead& ahead) {
    patch_.expect(tile, pass_.source, groups.first * pass_.inputs + channels.first,
                  groups.count * channels.count, ahead);
    if (pass_.table && !pass_.table_at_source && !tile.starts_like(patch_.tile())) {
      ahead.add(tile.of(pass_.table, 0), tile.extent(pass_.sweep.taps()));
    }
  }

  // Leaves out the kernel rows that lie outside the image for the whole tile.
  Range live(Range taps) const {
    const int first = std::clamp(live_taps_.first, taps.first, taps.end());
    return {first, std::clamp(live_taps_.end(), first, taps.end()) - first};
  }

  // Row tap * channels + channel gets these pixels of the tile. `group` counts the loaded ones.
  void build(int group, Range taps, Range pixels) const {
    const Piece* pieces = pieces_.data();
    kernels_.weigh({taps.count, channels_, pieces + vector_starts_[pixels.first / kernels_.lanes],
                    pieces + vector_starts_[ceil_div(pixels.end(), kernels_.lanes)],
                    patch_.at(0, group * channels_, 0), patch_.view().c,
                    patch_.tap_offsets() + taps.first, table_.data() + taps.first * table_.stride(),
                    table_.stride(), columns_.data(), stride_});
  }

 private:
  // The tile's rows follow each other without gaps, so a vector may need a piece of several.
  void list_pieces(const Tile& tile) {
    pieces_.clear();
    vector_starts_.clear();
    int skip = 0, lane = 0;
    for (int row = 0; row < tile.samples * tile.rows; ++row) {
      const int64_t source = patch_.view().offset(row / tile.rows, 0, row % tile.rows, 0);
      for (int column = 0; column < tile.columns;) {
        if (skip == 0) vector_starts_.push_back(pieces_.size());
        pieces_.push_back({lane, skip, source + column - skip});
        const int taken = std::min(kernels_.lanes - skip, tile.columns - column);
        column += taken;
        skip += taken;
        if (skip == kernels_.lanes) lane += std::exchange(skip, 0);
      }
    }
    vector_starts_.push_back(pieces_.size());
  }

  void find_live_taps(const Tile& tile) {
    const Walk& y = pass_.sweep.y;
    const auto inside = [&](const Walk::Tap& tap) {
      const int64_t top = int64_t{tile.row} * y.step + tap.offset;
      return top < y.sources && top + int64_t{tile.rows - 1} * y.step >= 0;
    };
    const auto first = std::find_if(y.taps.begin(), y.taps.end(), inside);
    const auto last = std::find_if_not(first, y.taps.end(), inside);
    const int width = static_cast<int>(pass_.sweep.x.taps.size());
    live_taps_ = {static_cast<int>(first - y.taps.begin()) * width,
                  static_cast<int>(last - first) * width};
  }

  const Kernels<Real>& kernels_ = kernels<Real>();
  const Pass& pass_;
  Patch<Real> patch_;
  TileTable<Real> table_;
  int64_t stride_;
  Scratch<Real> columns_;
  std::vector<Piece> pieces_;
  std::vector<size_t> vector_starts_;
  Range live_taps_{};
  int channels_ = 0;
};

}  // namespace daconv::cpu
