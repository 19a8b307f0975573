// What the depth bias's operators hand to a back end. The batch is not empty.
#pragma once

#include "params.h"

namespace daconv {

struct DepthBias {
  Geometry geometry;
  int channels;
  DType dtype;         // of the images
  DType weight_dtype;  // the same, or float32 beside 16 bits
  bool allow_tf32;
  View depth;        // one channel, in float64 for float64 images and otherwise float32
  double missing;    // NaN when no value marks a hole
  View weight;       // (channels, kFeatures, kernel rows, kernel columns)
  const void* gain;  // contiguous and of weight_dtype, or null
};

// In these images each row follows the last at the stride of a pixel. That stride, a channel's, and
// any offset within one depth map are at most kMaxCount. The two images may be the same one.
struct DepthBiasArgs {
  DepthBias bias;
  View input, output;
};

struct DepthBiasGradArgs {
  DepthBias bias;
  View grad_output;  // as the images above
  View grad_weight;
  void* grad_steps;  // a tap table, of log(tap) - log(centre), or null
};

}  // namespace daconv
