// Cuts a pass's target pixels into tiles.
#pragma once

#include <cstdint>

#include "cpu/image.h"
#include "cpu/pass.h"

namespace daconv::cpu {

// Holds several samples only if it holds them whole.
struct Tile {
  int sample, row, column;
  int samples, rows, columns;

  int pixels() const { return samples * rows * columns; }
  Extent extent(int channels) const { return {samples, channels, rows, columns}; }
  Image of(const Image& image, int channel) const {
    return image.from(sample, channel, row, column);
  }
  bool starts_like(const Tile& other) const {
    return sample == other.sample && row == other.row && column == other.column;
  }
};

struct TileLimits {
  int pixels, columns;
};

class Tiling {
 public:
  Tiling(const Sweep& sweep, TileLimits limits);

  int64_t count() const { return int64_t{layers_} * down_ * across_; }
  // Numbers wrap round, so that there is always a next tile.
  Tile operator[](int64_t index) const;
  const Tile& largest() const { return largest_; }

 private:
  Tile whole_, largest_;
  int layers_, down_, across_;
};

}  // namespace daconv::cpu
