// Descriptions of tensors for Hopper's TMA, which writes swizzled rows of 128 bytes and
// fills whatever lies outside the tensor with zeros.
#pragma once

#include <cstdint>

#include "cuda/layout/pixels.h"
#include "cuda/layout/sweep.h"

namespace daconv {

// A CUtensorMap. CUDA's own type is aligned more than MSVC allows an argument to be.
struct alignas(64) TensorMap {
  uint64_t opaque[16];  // NOLINT(*-avoid-c-arrays)
};

// Boxes of `rows` consecutive pixels.
TensorMap map_pixels(const Pixels& pixels, DType dtype, int count, int rows);

// Tiles of a 16-bit weight as (output, inner), with `columns` rows in the order of filter.h. The
// outputs come in spans.
constexpr int kSpanOutputs = 32;

TensorMap map_filter(const void* weight, int outputs, int inner, int columns);

// The walk over the source that fills a strip: `pitch` positions in each line, from the corner on.
// A copy shifts it by its tap's distance from the corner.
struct Walk {
  int corner_y, corner_x, pitch, rows;
};

TensorMap map_walk(const Pixels& pixels, DType dtype, const Sweep& sweep, const Walk& walk);

}  // namespace daconv
