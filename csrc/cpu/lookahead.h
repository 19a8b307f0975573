// Memory that a thread is about to need.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/image.h"

namespace daconv::cpu {

// Copying a tile and computing on it take turns, so the memory bus would idle during the one and
// the arithmetic units during the other. The arithmetic loops therefore prefetch for the next
// copies.
class Lookahead {
 public:
  // Forgets whatever has not been fetched.
  void clear() { upcoming_ = {lines_.data(), lines_.data()}; }
  void add(const Image& image, const Extent& extent);
  Upcoming* upcoming() { return &upcoming_; }

 private:
  static constexpr size_t kMostLines = 6144;  // well within a second-level cache

  std::vector<const char*> lines_;
  Upcoming upcoming_{};
};

}  // namespace daconv::cpu
