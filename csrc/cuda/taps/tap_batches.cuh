// A walk over a window's taps in which the loads for several taps are in flight together.
#pragma once

#include "cuda/runtime/device.cuh"

namespace daconv {

template <int kRows, int kColumns, typename Aim, typename Visit>
DACONV_DEVICE void in_batches_of(int rows, int columns, const Aim& aim, const Visit& visit) {
#pragma unroll 1
  for (int row = 0; row < rows; row += kRows) {
#pragma unroll 1
    for (int column = 0; column < columns; column += kColumns) {
      const auto for_batch = [&](const auto& step) {
#pragma unroll
        for (int i = 0; i < kRows * kColumns; ++i) {
          const int down = i / kColumns;
          const int across = i % kColumns;
          step(i, down, across, (row + down < rows) & (column + across < columns));
        }
      };
      const auto load = aim(row, column);
      decltype(load(0, 0, true)) loaded[kRows * kColumns];
      for_batch([&](int i, int down, int across, bool exists) {
        loaded[i] = load(down, across, exists);
      });
      for_batch([&](int i, int down, int across, bool exists) {
        visit(row + down, column + across, exists, loaded[i]);
      });
    }
  }
}

// Calls visit(row, column, exists, what was loaded) for each tap, and for some past the last that
// do not exist. aim(row, column) gives load(rows further down, columns further across, exists).
template <typename Aim, typename Visit>
DACONV_DEVICE void for_each_tap(int rows, int columns, const Aim& aim, const Visit& visit) {
  if (columns <= 3) return in_batches_of<3, 3>(rows, columns, aim, visit);
  if (columns <= 4) return in_batches_of<2, 4>(rows, columns, aim, visit);
  if (columns <= 5) return in_batches_of<2, 5>(rows, columns, aim, visit);
  in_batches_of<1, 7>(rows, columns, aim, visit);
}

}  // namespace daconv
