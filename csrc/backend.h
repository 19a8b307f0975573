// What a device has to provide. Arguments have been checked.
#pragma once

#include <string>

#include "bias_params.h"
#include "params.h"

namespace daconv {

struct Backend {
  void (*similarity)(const SimilarityArgs&);
  void (*similarity_backward)(const SimilarityGradArgs&);
  void (*conv_forward)(const ConvArgs&);
  void (*conv_backward)(const ConvGradArgs&);
  void (*depth_bias)(const DepthBiasArgs&);
  void (*depth_bias_backward)(const DepthBiasGradArgs&);
  std::string (*family)(const ConvShape&);

  // Whether a convolution and its gradients can do without a table, given depth.
  bool (*reads_depth)(const ConvShape&) = [](const ConvShape& /*shape*/) { return false; };

  // Whether tap weight times input is rounded to the input's type.
  bool (*rounds_products)(const ConvShape&) = [](const ConvShape& /*shape*/) { return false; };
};

const Backend& cpu_backend();

// Runs on the current device and stream. Linked only when DACONV_WITH_CUDA is defined.
const Backend& cuda_backend();

}  // namespace daconv
