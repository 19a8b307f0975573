// A depthwise filter with its channels adjacent, in the type of the sums.
#pragma once

#include "cuda/layout/sweep.h"
#include "cuda/runtime/context.h"

namespace daconv {

struct DepthwiseFilter {
  const void* rows;         // one for each tap, then the bias
  const void* narrow_rows;  // the same in the input's type
  int pitch;
};

class PackedDepthwiseFilter {
 public:
  PackedDepthwiseFilter() = default;
  PackedDepthwiseFilter(const Gpu& gpu, const Pass& pass);

  [[nodiscard]] const DepthwiseFilter& filter() const { return filter_; }

 private:
  Scratch memory_;
  DepthwiseFilter filter_{};
};

}  // namespace daconv
