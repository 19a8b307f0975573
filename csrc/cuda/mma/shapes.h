// The sizes that all tensor-core kernels share.
#pragma once

#include "family.h"

namespace daconv {

constexpr int kWarpgroup = 128;
constexpr int kSlabPixels = 16;  // the rows of one warp's product
constexpr int kWordBytes = 4;
constexpr int kLineBytes = 128;  // of the caches
constexpr int kTileAlignment = 1024;
constexpr int kPanelColumns = 64;
constexpr int kPanelRowBytes = 128;

// The inner size of one step of the main loop.
DACONV_HOST_DEVICE constexpr int row_bytes(Family family) {
  return family == Family::kSm90 ? 128 : 64;
}

// sm80 stays within what an sm_86 GPU has, wherever it runs.
constexpr int shared_budget(Family family) { return (family == Family::kSm90 ? 227 : 99) * 1024; }

}  // namespace daconv
