// The launchers behind the dense families' entry points.
#pragma once

#include "cuda/dense/plan.h"

namespace daconv {

// One source file for each type, so that they compile side by side. `tile` indexes kTiles.
void launch_convolve_bfloat16(const Gpu& gpu, int tile, const ConvParams& params);
void launch_convolve_float16(const Gpu& gpu, int tile, const ConvParams& params);
void launch_convolve_tf32(const Gpu& gpu, int tile, const ConvParams& params);

void launch_tap_grad(const Gpu& gpu, DType dtype, int tile, const ConvParams& params);

void launch_weight_grad(const Gpu& gpu, Family family, DType dtype, const WeightGradParams& params);

// TF32 products cannot transpose, so the weight gradient takes grad_output with pixels along rows.
Scratch pack_grad_panels(const Gpu& gpu, Family family, const View& grad_output,
                         const WeightGradParams& params);

// Zero times NaN is NaN, so where a tile holds several groups' channels, one can spoil the others.
// If `flag` is set, this works out every result that is not finite again, from its own group alone.
void repair_leaks(const Gpu& gpu, const Pass& pass, const Sweep& sweep, const unsigned* flag);

}  // namespace daconv
