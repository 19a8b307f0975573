// Scratch memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>

#include "params.h"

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

// Aligned to a cache line, with a spare one at the end for vectors that overhang.
template <typename Real>
class Scratch {
 public:
  // Uninitialised.
  explicit Scratch(int64_t count)
      : size_(count + kLine<Real>),
        data_(static_cast<Real*>(::operator new(size_ * sizeof(Real), kAlignment))) {}
  Scratch(int64_t count, Real value) : Scratch(count) { fill(value); }

  Real* data() const { return data_.get(); }
  void fill(Real value) const { std::fill_n(data(), size_, value); }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLineBytes};
  struct Release {
    void operator()(Real* data) const { ::operator delete(data, kAlignment); }
  };

  int64_t size_;
  std::unique_ptr<Real, Release> data_;
};

}  // namespace daconv::cpu
