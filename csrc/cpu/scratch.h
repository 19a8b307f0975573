// Scratch memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "params.h"
#include "scratch_memory.h"

namespace daconv::cpu {

constexpr int64_t kCacheLineBytes = 64;

// Elements in a cache line, which holds any vector.
template <typename Real>
constexpr int64_t kLine = kCacheLineBytes / static_cast<int64_t>(sizeof(Real));

// A row stride for `count` elements, in whole cache lines. Large powers of two are avoided, since
// such rows compete for a few cache sets.
template <typename Real>
constexpr int64_t padded_stride(int64_t count) {
  const int64_t lines = ceil_div(count, kLine<Real>);
  return (lines % 8 == 0 ? lines + 1 : lines) * kLine<Real>;
}

// Has a spare cache line at the end, for vectors that overhang.
template <typename Real>
class Scratch {
 public:
  // Uninitialised.
  explicit Scratch(int64_t count)
      : size_(count + kLine<Real>),
        memory_(allocate_bytes(size_ * static_cast<int64_t>(sizeof(Real)), kOnHost)) {}
  Scratch(int64_t count, Real value) : Scratch(count) { fill(value); }

  Real* data() const { return static_cast<Real*>(memory_.get()); }
  void fill(Real value) const {
    // Compilers find memset only for a constant.
    if (value == 0) {
      std::fill_n(data(), size_, Real{0});
    } else {
      std::fill_n(data(), size_, value);
    }
  }

 private:
  int64_t size_;
  std::shared_ptr<void> memory_;
};

}  // namespace daconv::cpu
