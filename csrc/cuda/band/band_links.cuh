// What both ways of convolving a tile share: which table entry links a target to a source.
#pragma once

#include "cuda/band/box.cuh"

namespace daconv {

// A warp's sums: for each of its rows, a lane has four for each product's channels.
template <int kProducts>
using BandSums = float[kBandRows][4 * kProducts];

// An entry's address is the sum of a part for the two rows, their link, and one for the two
// columns.
class BandLinks {
 public:
  // A block-wide barrier has to follow.
  DACONV_DEVICE BandLinks(const BandPlan& plan, const BandTile& tile) : p(plan), tile_(tile) {
    const int first = p.y.first_source(tile.targets.y + tile.row);
    first_row_ = first - tile.sources.y;
    rows_ = once(p.y.end_source(tile.targets.y + tile.row + kBandRows - 1) - first);

    // The warps that lie side by side share their links out.
    constexpr int kWarpRows = kWarp / kBandRows;
    const int row = tile.row + lane_index() % kBandRows;
    const int step = p.by_warp_columns.divisor() * kWarpRows;
#pragma unroll 1
    for (int i = tile.column / kBandColumns * kWarpRows + lane_index() / kBandRows; i < rows_;
         i += step) {
      const int source_row = first_row_ + i;
      const int tap = p.y.tap(tile.targets.y + row, first + i);
      const int link = tap * p.x.axis.kernel * p.table.channel_pitch +
                       (p.y.backward ? source_row : row) * p.table.row_pitch;
      ptx::store<kWordBytes>(address(source_row, row), tap < 0 ? -1 : link);
    }
  }

  // The columns' part. Where no tap links them this is false, and `entry` is some other one's.
  DACONV_DEVICE bool find_entry(uint32_t& entry, int column, int source_column) const {
    const int tap = p.x.tap(tile_.targets.x + column, tile_.sources.x + source_column);
    entry = box_address(p.table, max(tap, 0), 0, p.x.backward ? source_column : column);
    return tap >= 0;
  }

  // Calls visit(`source` moved down to the row, its links to the warp's rows) for each source row
  // that reaches them. A link that does not exist is negative.
  template <typename Visit>
  DACONV_DEVICE void for_each_source_row(uint32_t source, const Visit& visit) const {
    source += first_row_ * p.source.row_pitch;
    uint32_t from = address(first_row_, tile_.row);
#pragma unroll 1
    for (int left = rows_; left > 0;
         --left, source += p.source.row_pitch, from += p.y.tile * kWordBytes) {
      Words links;
      ptx::load_vector(links.at, from);
      visit(source, bits_as<Vector<int, kBandRows>>(links).at);
    }
  }

 private:
  DACONV_DEVICE uint32_t address(int source_row, int row) const {
    return box_memory() + p.links_byte + (source_row * p.y.tile + row) * kWordBytes;
  }

  const BandPlan& p;
  const BandTile& tile_;
  int first_row_, rows_;
};

}  // namespace daconv
