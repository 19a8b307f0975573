// A warp takes a set of taps, a slab of channels and a range of columns.
#include <algorithm>

#include "cuda/depthwise/gradient.cuh"
#include "cuda/kernels.h"
#include "cuda/reduce/reduce.h"

namespace daconv {
namespace {

struct WeightGrad {
  StencilGrad grad;
  void* slices;  // (split, tap and one more for the bias, channel)
  int splits, split_columns;
  Divider by_slabs;
};

template <typename R, int kTaps>
__global__
__launch_bounds__(kStencilThreads, kStencilBlocks<R, kTaps>) void depthwise_weight_grad_kernel(
    const __grid_constant__ WeightGrad p) {
  using Number = typename R::Number;
  const Stencil& stencil = p.grad.stencil;
  const Sweep& sweep = stencil.sweep;
  int split = blockIdx.x * kStencilWarps + warp_index();
  int row = p.grad.by_sets.peel(split);
  const int column = p.grad.by_kernel_width.peel(row);
  row *= kTaps;
  const int channel = p.by_slabs.peel(split) * p.grad.slab_channels() + p.grad.own_channel();
  await_earlier_kernels();
  if (split >= p.splits) return;

  typename R::Values sums[kTaps + 1] = {};
  const int end =
      channel < stencil.channels ? min((split + 1) * p.split_columns, stencil.columns) : 0;
#pragma unroll 1
  for (int at = split * p.split_columns + p.grad.own_column(); at < end;
       at += p.grad.warp_columns()) {
    const Column top = stencil.top<true>(at);
    const Channels channels{channel, stencil.channels - channel, 0};
    R grads[kRows];
    Strand<R, kTaps, true> strand;
    p.grad.load_grads<true>(grads, top, channels);
    const bool inside = strand.load(stencil, sweep.only_phases(), top, channels, row, column);
    if (row + column == 0) {
#pragma unroll
      for (int i = 0; i < kRows * R::kSize; ++i)
        sums[kTaps][i / kRows] += grads[i % kRows][i / kRows];
    }
    if (!inside) continue;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (top.y + i >= sweep.y.positions) break;  // zero times a NaN in the input would be NaN
#pragma unroll
      for (int c = 0; c < R::kSize; ++c) {
#pragma unroll
        for (int r = 0; r < kTaps; ++r) {
          sums[r][c] += grads[i][c] * strand.factors[r][i] * strand.runs[r + i][c];
        }
      }
    }
  }

  sum_over_lanes(sums, p.grad.slab_runs, kWarp);
  if (p.grad.own_column() > 0) return;
#pragma unroll
  for (int r = 0; r < kTaps + 1; ++r) {
    if (r == kTaps && row + column > 0) break;
    const int tap = r == kTaps ? sweep.taps : (row + r) * sweep.kernel_width + column;
    const int64_t place = (int64_t{split} * (sweep.taps + 1) + tap) * stencil.channels + channel;
#pragma unroll
    for (int c = 0; c < R::kSize; ++c) {
      if (channel + c < stencil.channels) static_cast<Number*>(p.slices)[place + c] = sums[r][c];
    }
  }
}

template <typename R, int kTaps>
void launch_as(const Gpu& gpu, const ConvGradArgs& args) {
  using Number = typename R::Number;
  constexpr int kFewestRounds = 2;  // for each warp, to pay for its slice
  const StencilGrad grad(args, args.taps.table, kTaps);
  const int channels = grad.stencil.channels;
  const int slabs = ceil_div(channels, grad.slab_channels());
  const int64_t tiles = int64_t{slabs} * grad.by_sets.divisor();
  const int resident = kStencilBlocks<R, kTaps> * kStencilWarps * gpu.multiprocessors;
  const int all_rounds = ceil_div(grad.stencil.columns, grad.warp_columns());
  const auto wanted = static_cast<int>(std::max<int64_t>(2 * resident / tiles, 1));
  const int rounds = std::max(ceil_div(all_rounds, wanted), kFewestRounds);
  const int splits = ceil_div(all_rounds, rounds);
  const int64_t size = int64_t{args.shape.geometry.taps() + 1} * channels;
  const Scratch slices(gpu, splits * size * int64_t{sizeof(Number)});
  launch(gpu, depthwise_weight_grad_kernel<R, kTaps>,
         {ceil_div<int64_t>(tiles * splits, kStencilWarps), kStencilThreads},
         WeightGrad{grad, slices.as<void>(), splits, rounds * grad.warp_columns(), Divider(slabs)});
  sum_parameter_grads(gpu, args, {slices.as<Number>(), splits, size, 1, channels, 0},
                      {slices.as<Number>() + size - channels, splits, size, 1, 0, 0});
}

}  // namespace

void depthwise_weight_grad(const Gpu& gpu, const ConvGradArgs& args) {
  with_stencil<kShortRun, true>(
      args.shape, forward_sweep(args.shape.geometry), args.input, args.grad_output,
      [&](auto run, auto taps) { launch_as<decltype(run), decltype(taps)::value>(gpu, args); });
}

}  // namespace daconv
