// Ranges of channels, taps or pixels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "params.h"

namespace daconv::cpu {

struct Range {
  int first, count;

  int end() const { return first + count; }
};

// [0, total) in parts of `size`.
struct Parts {
  int total, size;

  int count() const { return ceil_div(total, size); }
  Range operator[](int64_t index) const {
    const int first = static_cast<int>(index) * size;
    return {first, std::min(size, total - first)};
  }
  // Takes the lowest digit off a number that counts through several kinds of part.
  Range take(int64_t& number) const {
    return (*this)[std::exchange(number, number / count()) % count()];
  }
};

// Channels that are loaded together, which makes a whole square to transpose.
constexpr int kChannelUnit = 16;

// Parts of nearly equal size: a multiple of `unit`, and at most about `limit`.
inline Parts even_parts(int total, int limit, int unit = 1) {
  const int size = round_up(ceil_div(total, std::max(ceil_div(total, limit), 1)), unit);
  return {total, std::max(std::min(total, size), 1)};
}

}  // namespace daconv::cpu
