// The kernels that move one tile between tensors and the matrices of the gather family.
#pragma once

#include "cuda/layout/sweep.h"
#include "cuda/runtime/context.h"

namespace daconv {

// A run of one phase's pixels. Its matrices have one column for each, in float32 or float64.
struct PixelTile {
  Sweep sweep;
  Phases phases;
  DType dtype;
  int first, width;  // pixels past the sweep's end are zeros
};

// Rows (channel, tap): the weighted source.
void gather_columns(const Gpu& gpu, const PixelTile& tile, const View& source, int channels,
                    const void* table, void* matrix);

// Rows (channel), to and from the target's pixels. A null matrix scatters zeros.
void gather_target(const Gpu& gpu, const PixelTile& tile, const View& target, int channels,
                   void* matrix);
void scatter_target(const Gpu& gpu, const PixelTile& tile, const View& target, int channels,
                    const void* bias, void* matrix);

// Each tap's dot product of rows (channel, tap) with the source.
void dot_columns(const Gpu& gpu, const PixelTile& tile, const View& source, int channels,
                 void* matrix, void* grad_taps);

// One row for each target channel, with columns (source channel of its group, tap).
void gather_filter(const Gpu& gpu, const PixelTile& tile, const Pass& pass, void* matrix);

}  // namespace daconv
