// The terms of a depthwise layer along a row of targets, read from a patch or from the tensor
// itself.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cpu/parts.h"
#include "cpu/patch.h"

namespace daconv::cpu {

template <typename Real>
std::vector<StencilTap> patch_taps(const Patch<Real>& patch, int taps, int64_t by_row_stride) {
  std::vector<StencilTap> list(taps);
  for (int t = 0; t < taps; ++t) list[t] = {t, patch.tap_offsets()[t], t * by_row_stride};
  return list;
}

// Channels-last tensors of the sums' own type need no copy. Taps outside the image are left out, so
// a row falls into runs of pixels that have the same taps.
template <typename Real>
class RowsInPlace {
 public:
  static bool suits(const Pass& pass) {
    const bool plain_table = !pass.similarity && pass.table.dtype == kDTypeOf<Real> &&
                             pass.table.view.x == 1 && pass.table_channels == pass.groups &&
                             pass.fine_rows == 1;
    return plain_table && pass.source.dtype == kDTypeOf<Real> && pass.source.view.c == 1 &&
           pass.target.view.c == 1 && pass.groups % kernels<Real>().lanes == 0;
  }

  explicit RowsInPlace(const Pass& pass) : pass_(pass), edges_{0, pass.sweep.x.targets} {
    const Walk& x = pass.sweep.x;
    for (const Walk::Tap& tap : x.taps) {
      const Strip inside = Strip{tap.offset, 0, x.targets}.clipped(x);
      edges_.insert(edges_.end(), {inside.slot, inside.slot + inside.count});
    }
    std::sort(edges_.begin(), edges_.end());
    edges_.erase(std::unique(edges_.begin(), edges_.end()), edges_.end());
    taps_.resize(pass.sweep.taps());
  }

  // Calls `visit(terms, target)` on each run of the tile, with channels as lanes.
  template <typename Visit>
  void for_each_run(const Tile& tile, Range channels, const Visit& visit) {
    for (int y = tile.row; y < tile.row + tile.rows; ++y) {
      for (size_t i = 0; i + 1 < edges_.size(); ++i) {
        const int x = std::max(edges_[i], tile.column);
        const int count = std::min(edges_[i + 1], tile.column + tile.columns) - x;
        if (count <= 0) continue;
        const int taps = list_taps(y, x);
        const Parts parts{count, kPixelsPerRun};
        const int64_t step = pass_.source.view.x * pass_.sweep.x.step;
        for (int n = tile.sample; n < tile.sample + tile.samples; ++n) {
          const Real* source = pass_.source.view.at<Real>(n, channels.first, 0, 0);
          const Real* table = pass_.table.view.at<Real>(n, 0, 0, 0);
          for (int p = 0; p < parts.count(); ++p) {
            const Range part = parts[p];
            visit(StencilTerms<Real>{taps_.data(), taps, part.count, channels.count,
                                     source + part.first * step, step, table + part.first},
                  pass_.target.view.at<Real>(n, channels.first, y, x + part.first));
          }
        }
      }
    }
  }

 private:
  // Short runs go through memory nearly in order, however many channels there are.
  static constexpr int kPixelsPerRun = 16;

  int list_taps(int y, int x) {
    const Sweep& sweep = pass_.sweep;
    int count = 0, index = 0;
    for (const Walk::Tap& y_tap : sweep.y.taps) {
      const int row = y * sweep.y.step + y_tap.offset;
      for (const Walk::Tap& x_tap : sweep.x.taps) {
        const int column = x * sweep.x.step + x_tap.offset;
        if (row >= 0 && row < sweep.y.sources && column >= 0 && column < sweep.x.sources) {
          const int entry = y_tap.index * pass_.kernel_width + x_tap.index;
          taps_[count++] = {index, pass_.source.view.offset(0, 0, row, column),
                            pass_.table_at_source ? pass_.table.view.offset(0, entry, row, column)
                                                  : pass_.table.view.offset(0, entry, y, x)};
        }
        ++index;
      }
    }
    // The processor prefetches better when the taps go up through memory.
    if (pass_.table_at_source) std::reverse(taps_.begin(), taps_.begin() + count);
    return count;
  }

  const Pass& pass_;
  std::vector<int> edges_;
  std::vector<StencilTap> taps_;
};

}  // namespace daconv::cpu
