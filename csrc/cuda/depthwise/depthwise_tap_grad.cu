// A warp takes a set of taps and a few columns, and walks through the channels slab by slab.
#include "cuda/depthwise/gradient.cuh"
#include "cuda/kernels.h"

namespace daconv {
namespace {

struct TapGrad {
  StencilGrad grad;
  DepthwiseFilter filter;
  void* grad_taps;
};

template <typename R, int kTaps>
__global__ __launch_bounds__(kStencilThreads, kStencilBlocks<kTaps>) void depthwise_tap_grad_kernel(
    const __grid_constant__ TapGrad p) {
  using Number = typename R::Number;
  const Stencil& stencil = p.grad.stencil;
  const Sweep& sweep = stencil.sweep;
  int block = blockIdx.x;
  int row = p.grad.by_sets.peel(block);
  const int column = p.grad.by_kernel_width.peel(row);
  row *= kTaps;
  const int warp = block * kStencilWarps + warp_index();
  const Position top = stencil.top(warp * p.grad.warp_columns() + p.grad.own_column());
  await_earlier_kernels();

  Number dots[kTaps][kRows] = {};
  const int end = top.sample < sweep.batch ? stencil.channels : 0;
#pragma unroll 1
  for (int channel = p.grad.own_channel(); channel < end; channel += p.grad.slab_channels()) {
    R grads[kRows];
    Strand<R, kTaps> strand;
    p.grad.load_grads(grads, top, channel);
    if (!strand.template load<false>(stencil, sweep.only_phases(), top, channel, row, column))
      break;
#pragma unroll
    for (int r = 0; r < kTaps; ++r) {
      typename R::Values weights;
      R::load_filter(weights, p.filter, (row + r) * sweep.kernel_width + column, channel);
#pragma unroll
      for (int i = 0; i < kRows * R::kSize; ++i) {
        const int pixel = i % kRows;
        const int c = i / kRows;
        dots[r][pixel] += weights[c] * grads[pixel][c] * strand.runs[r + pixel][c];
      }
    }
  }

  sum_over_lanes(dots, 1, p.grad.slab_runs);
  if (p.grad.own_channel() > 0 || top.sample >= sweep.batch) return;
  Number* to = static_cast<Number*>(p.grad_taps) +
               sweep.table_offset(top.sample, row * sweep.kernel_width + column, top.y, top.x);
#pragma unroll
  for (int r = 0; r < kTaps; ++r, to += stencil.table_step) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (top.y + i < sweep.y.positions) to[i * sweep.x.table_size] = dots[r][i];
    }
  }
}

}  // namespace

void depthwise_tap_grad(const Gpu& gpu, const ConvGradArgs& args, const DepthwiseFilter& filter) {
  const Pass pass = forward_pass_of(args);
  with_stencil<kShortRun>(
      args.shape, pass.sweeps.front(), pass.source, pass.target, [&](auto run, auto taps) {
        const StencilGrad grad(args, decltype(taps)::value);
        const int64_t blocks = ceil_div(grad.stencil.columns, kStencilWarps * grad.warp_columns());
        launch(gpu, depthwise_tap_grad_kernel<decltype(run), decltype(taps)::value>,
               {blocks * grad.by_sets.divisor(), kStencilThreads},
               TapGrad{grad, filter, args.grad_taps});
      });
}

}  // namespace daconv
