#include "cpu/tiling.h"

#include <algorithm>

namespace daconv::cpu {
namespace {

// Tiles are laid out for the widest vector, whatever the processor has.
constexpr int kVector = 16;

// Limit on a tile's share of the tap table, which makes the tiles of large kernels smaller.
constexpr int kTableEntries = 1 << 15;

// Setting up a tile costs about as much as this many pixels.
constexpr int kTileCost = 8;

// How many of `count` items of `size` pixels to put in a tile, so that few lanes are left empty.
int items_per_tile(int count, int size, int pixels) {
  const int most = std::clamp(pixels / size, 1, count);
  const auto cost = [&](int items) {
    return int64_t{count / items} * round_up(items * size, kVector) +
           round_up(count % items * size, kVector) + int64_t{kTileCost} * ceil_div(count, items);
  };
  int best = most;
  for (int items = most - 1; items > most / 2; --items) {
    if (cost(items) < cost(best)) best = items;
  }
  return best;
}

}  // namespace

Tiling::Tiling(const Sweep& sweep, TileLimits limits)
    : whole_{0, 0, 0, sweep.batch, sweep.y.targets, sweep.x.targets}, largest_(whole_) {
  const int room = kTableEntries / std::max(sweep.taps(), 1);
  const int pixels = std::min(limits.pixels, std::max(room, kVector));
  across_ = ceil_div(whole_.columns, std::min(limits.columns, pixels) / kVector * kVector);
  largest_.columns = std::min(whole_.columns, round_up(ceil_div(whole_.columns, across_), kVector));
  across_ = ceil_div(whole_.columns, largest_.columns);
  largest_.rows = items_per_tile(whole_.rows, largest_.columns, pixels);
  down_ = ceil_div(whole_.rows, largest_.rows);
  largest_.samples = across_ * down_ > 1
                         ? 1
                         : items_per_tile(whole_.samples, whole_.rows * whole_.columns, pixels);
  layers_ = ceil_div(whole_.samples, largest_.samples);
}

Tile Tiling::operator[](int64_t index) const {
  const int i = static_cast<int>(index % count());
  const int sample = i / across_ / down_ * largest_.samples;
  const int row = i / across_ % down_ * largest_.rows;
  const int column = i % across_ * largest_.columns;
  return {sample,
          row,
          column,
          std::min(largest_.samples, whole_.samples - sample),
          std::min(largest_.rows, whole_.rows - row),
          std::min(largest_.columns, whole_.columns - column)};
}

}  // namespace daconv::cpu
