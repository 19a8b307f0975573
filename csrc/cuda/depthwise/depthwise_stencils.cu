// The stencils that have a filter.
#include "cuda/depthwise/stencil_convolve.cuh"
#include "cuda/depthwise/stencil_tap_grad.cuh"
#include "cuda/kernels.h"

namespace daconv {

void depthwise_convolve(const Gpu& gpu, const Pass& pass, const DepthwiseFilter& filter) {
  for (const Sweep& sweep : pass.sweeps) {
    with_stencil<2 * kShortRun, true>(
        pass.shape, sweep, pass.source, pass.target, [&](auto run, auto taps) {
          using R = decltype(run);
          static constexpr int kTaps = decltype(taps)::value;
          if constexpr (R::kSize > kShortRun && kTaps >= 5) {
            // Diagonals round tap weight times input, which a caller's table can carry out of
            // float16.
            static constexpr bool kIsHalf = std::is_same_v<typename R::T, Half>;
            if (gpu.runs.sm80 && (!kIsHalf || pass.taps.similarity)) {
              return launch_stencil<R, kTaps, Products::kDiagonal>(gpu, pass, sweep, filter);
            }
            launch_stencil<R, kIsHalf ? kTaps : 1, Products::kWeighted>(gpu, pass, sweep, filter);
          } else {
            launch_stencil<R, kTaps, Products::kWeighted>(gpu, pass, sweep, filter);
          }
        });
  }
}

void depthwise_tap_grad(const Gpu& gpu, const ConvGradArgs& args, const DepthwiseFilter& filter) {
  launch_stencil_tap_grad<true>(gpu, args, filter);
}

}  // namespace daconv
