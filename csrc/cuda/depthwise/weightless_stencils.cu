// The stencils of pooling and per-pixel filters.
#include "cuda/depthwise/stencil_convolve.cuh"
#include "cuda/depthwise/stencil_tap_grad.cuh"
#include "cuda/kernels.h"

namespace daconv {

void weightless_convolve(const Gpu& gpu, const Pass& pass) {
  for (const Sweep& sweep : pass.sweeps) {
    with_stencil<2 * kShortRun, false>(
        pass.shape, sweep, pass.source, pass.target, [&](auto run, auto taps) {
          launch_stencil<decltype(run), decltype(taps)::value, Products::kWeightless>(gpu, pass,
                                                                                      sweep, {});
        });
  }
}

void weightless_tap_grad(const Gpu& gpu, const ConvGradArgs& args) {
  launch_stencil_tap_grad<false>(gpu, args, {});
}

}  // namespace daconv
