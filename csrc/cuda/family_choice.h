// Which family of GPU kernels serves a call.
#pragma once

#include "family.h"

namespace daconv {

Family choose_family(const ConvShape& shape, const Capabilities& gpu);

// The implicit matrix products, which scale the input by tap weights on its way to the tensor
// cores.
inline bool weighs_in_registers(Family family) {
  return family == Family::kStem || family == Family::kSm90 || family == Family::kSm80;
}

// kSm90 or kSm80: what computes the input gradient of a stem.
Family dense_family(const ConvShape& shape, const Capabilities& gpu);

// Whether an input gradient would waste too much on the phases of the stride, in this family.
bool goes_pixelwise(Family family, const Geometry& geometry);

}  // namespace daconv
