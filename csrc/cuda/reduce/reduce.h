// Sums that are split over blocks stay deterministic: each block writes its own slice, and these
// kernels add the slices in a fixed order.
#pragma once

#include "cuda/runtime/context.h"
#include "params.h"

namespace daconv {

// `count` slices, `size` elements apart, in float32 (float64 for float64 input).
struct Slices {
  const void* data;
  int count;
  int64_t size;
  int64_t output_stride, tap_stride, input_stride;
};

// Writes whichever of grad_weight and grad_bias `args` asks for. `merged` adjacent groups share one
// range of input channels in `weights`.
void sum_parameter_grads(const Gpu& gpu, const ConvGradArgs& args, const Slices& weights,
                         const Slices& biases, int merged = 1);

// Room for a tap gradient in `count` float32 slices. A single slice is the result itself.
class TapGradSlices {
 public:
  TapGradSlices(const Gpu& gpu, const ConvGradArgs& args, int count);

  [[nodiscard]] float* data() const { return count_ == 1 ? result_ : scratch_.as<float>(); }
  [[nodiscard]] int64_t size() const { return size_; }
  void sum(const Gpu& gpu) const;

 private:
  float* result_;
  int64_t size_;
  int count_;
  Scratch scratch_;
};

}  // namespace daconv
