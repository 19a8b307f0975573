// The depth bias on the GPU: on tensor cores where the type allows, and otherwise in plain tiles.
#pragma once

#include "bias_params.h"
#include "cuda/runtime/context.h"

namespace daconv {

void depth_bias(const Gpu& gpu, const DepthBiasArgs& args);
void depth_bias_backward(const Gpu& gpu, const DepthBiasGradArgs& args);

// Partial sums of the weight's gradient, as (split, channel, side tap, feature).
struct BiasSlices {
  Scratch memory;
  int count = 0;
};

void add_bias_on_tensor_cores(const Gpu& gpu, const DepthBiasArgs& args);
BiasSlices bias_slices_on_tensor_cores(const Gpu& gpu, const DepthBiasGradArgs& args);

void add_bias_in_tiles(const Gpu& gpu, const DepthBiasArgs& args);
BiasSlices bias_slices_in_tiles(const Gpu& gpu, const DepthBiasGradArgs& args);
void bias_step_grads(const Gpu& gpu, const DepthBiasGradArgs& args);

}  // namespace daconv
