// Which family of GPU kernels serves a call.
#pragma once

#include "family.h"

namespace daconv {

Family choose_family(const ConvShape& shape, const Capabilities& gpu);

// kSm90 or kSm80: what computes the input gradient of a stem.
Family dense_family(const ConvShape& shape, const Capabilities& gpu);

}  // namespace daconv
