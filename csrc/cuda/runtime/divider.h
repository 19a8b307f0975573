// Division by a number that is known at launch, as a multiplication and a shift.
#pragma once

#include <cstdint>

#include "params.h"

namespace daconv {

// Exact for every int that is not negative.
class Divider {
 public:
  Divider() = default;
  explicit Divider(int divisor) : divisor_(divisor) {
    while ((int64_t{1} << shift_) < divisor) ++shift_;
    multiplier_ = static_cast<uint32_t>((((int64_t{1} << shift_) - divisor) << 32) / divisor + 1);
  }

  [[nodiscard]] DACONV_HOST_DEVICE int divisor() const { return divisor_; }

  [[nodiscard]] DACONV_HOST_DEVICE int quotient(int value) const {
    const auto bits = static_cast<uint32_t>(value);
    const auto high = static_cast<uint32_t>(uint64_t{bits} * multiplier_ >> 32);
    return static_cast<int>((high + bits) >> shift_);
  }

  // Takes the lowest digit off `value`, in the base of the divisor.
  DACONV_HOST_DEVICE int peel(int& value) const {
    const int rest = quotient(value);
    const int digit = value - rest * divisor_;
    value = rest;
    return digit;
  }

 private:
  int divisor_ = 1;
  uint32_t multiplier_ = 1;
  int shift_ = 0;
};

struct Position {
  int sample, y, x;
};

// Pixels are numbered over (sample, y, x). Those past the end get a sample past the batch.
struct Raster {
  Divider by_height, by_width;

  Raster() = default;
  Raster(int height, int width) : by_height(height), by_width(width) {}

  [[nodiscard]] DACONV_HOST_DEVICE Position locate(int pixel) const {
    const int column = by_width.peel(pixel);
    const int row = by_height.peel(pixel);
    return {pixel, row, column};
  }
};

}  // namespace daconv
