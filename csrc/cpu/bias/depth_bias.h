// The depth bias on the CPU.
#pragma once

#include "bias_params.h"

namespace daconv::cpu {

void depth_bias(const DepthBiasArgs& args);
void depth_bias_backward(const DepthBiasGradArgs& args);

}  // namespace daconv::cpu
