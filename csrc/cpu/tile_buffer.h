// Some channels of a tile in scratch memory.
#pragma once

#include <cstdint>

#include "cpu/image.h"
#include "cpu/scratch.h"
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

 private:
  int64_t pitch(const Tile& tile) const {
    return round_up(tile.columns, lanes_ == Lanes::kColumns ? kernels<Real>().lanes : 1);
  }
  int64_t slots(const Tile& tile) const { return pitch(tile) * tile.rows * tile.samples; }

  Lanes lanes_;
  int64_t stride_;
  Scratch<Real> scratch_;
};

// Zeros where there is none.
template <typename Real>
Scratch<Real> load_bias(const Image& bias, int channels) {
  Scratch<Real> values(channels, 0);
  if (bias) load<Real>(bias, {values.data(), 0, 1, 0, 0}, {1, channels, 1, 1});
  return values;
}

}  // namespace daconv::cpu
