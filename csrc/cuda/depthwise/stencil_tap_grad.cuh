// A warp takes a set of taps and a few columns, and walks through a group's channels slab by slab.
#pragma once

#include "cuda/depthwise/gradient.cuh"

namespace daconv {

struct StencilTapGrad {
  StencilGrad grad;  // its table is the result
  DepthwiseFilter filter;
  int groups;
  Divider by_lane_groups, by_group_blocks;  // adjacent lanes may take adjacent groups
};

// Pixels from `rows` on do not exist.
template <typename Entry, typename Number, int kTaps>
DACONV_DEVICE void store_dots(const Stencil& stencil, int64_t entry, int rows,
                              const Number (&dots)[kTaps][kRows]) {
  const View& view = stencil.table.entries.view;
  Entry* to = static_cast<Entry*>(view.data) + entry;
#pragma unroll
  for (int r = 0; r < kTaps; ++r, to += stencil.table_step) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i < rows) to[i * static_cast<int>(view.y)] = narrow<Entry>(dots[r][i]);
    }
  }
}

template <typename R, int kTaps, bool kWeighted>
__global__
__launch_bounds__(kStencilThreads, kStencilBlocks<R, kTaps>) void stencil_tap_grad_kernel(
    const __grid_constant__ StencilTapGrad p) {
  using Number = typename R::Number;
  const Stencil& stencil = p.grad.stencil;
  const Sweep& sweep = stencil.sweep;
  int block = blockIdx.x;
  int row = p.grad.by_sets.peel(block);
  const int column = p.grad.by_kernel_width.peel(row);
  row *= kTaps;
  int group = kWeighted ? 0 : p.by_group_blocks.peel(block) * p.by_lane_groups.divisor();
  int index = (block * kStencilWarps + warp_index()) * p.grad.warp_columns() + p.grad.own_column();
  if (!kWeighted) group += p.by_lane_groups.peel(index);
  const Column top = stencil.top<kWeighted>(index);
  const bool exists = top.sample < sweep.batch && group < p.groups;
  await_earlier_kernels();

  Number dots[kTaps][kRows] = {};
  const int end = exists ? stencil.group_channels : 0;
#pragma unroll 1
  for (int within = p.grad.own_channel(); within < end; within += p.grad.slab_channels()) {
    const Channels channels{group * stencil.group_channels + within, end - within, group};
    R grads[kRows];
    Strand<R, kTaps, kWeighted> strand;
    p.grad.load_grads<kWeighted>(grads, top, channels);
    if (!strand.template load<false>(stencil, sweep.only_phases(), top, channels, row, column))
      break;
#pragma unroll
    for (int r = 0; r < kTaps; ++r) {
      const auto weights = R::template weights<kWeighted>(
          p.filter, (row + r) * sweep.kernel_width + column, channels.first);
#pragma unroll
      for (int i = 0; i < kRows * R::kSize; ++i) {
        const int pixel = i % kRows;
        const int c = i / kRows;
        dots[r][pixel] += weights.at[c] * grads[pixel][c] * strand.runs[r + pixel][c];
      }
    }
  }

  sum_over_lanes(dots, 1, p.grad.slab_runs);
  if (p.grad.own_channel() > 0 || !exists) return;
  const int64_t entry = stencil.table.entries.offset(top, group, kWeighted ? 0 : top.subpixel) +
                        (row * sweep.kernel_width + column) * stencil.table.tap_step;
  if constexpr (!kWeighted && sizeof(typename R::T) == 2) {
    if (stencil.table.is_narrow)
      return store_dots<typename R::T>(stencil, entry, sweep.y.positions - top.y, dots);
  }
  store_dots<Number>(stencil, entry, sweep.y.positions - top.y, dots);
}

template <bool kWeighted>
void launch_stencil_tap_grad(const Gpu& gpu, const ConvGradArgs& args,
                             const DepthwiseFilter& filter) {
  static constexpr int kLaneGroups = 4;
  const ConvShape& shape = args.shape;
  with_stencil<kShortRun, kWeighted>(
      shape, forward_sweep(shape.geometry), args.input, args.grad_output, [&](auto run, auto taps) {
        const StencilGrad grad(args, args.grad_taps, decltype(taps)::value);
        const bool groups_are_close =
            args.input.c == 1 && grad.slab_runs == 1 && shape.table_groups >= kLaneGroups;
        const int lane_groups =
            groups_are_close && grad.stencil.columns <= kMaxCount / kLaneGroups ? kLaneGroups : 1;
        const int group_blocks = ceil_div(shape.table_groups, lane_groups);
        const int64_t blocks =
            ceil_div(grad.stencil.columns * lane_groups, kStencilWarps * grad.warp_columns());
        launch(gpu, stencil_tap_grad_kernel<decltype(run), decltype(taps)::value, kWeighted>,
               {blocks * group_blocks * grad.by_sets.divisor(), kStencilThreads},
               StencilTapGrad{grad, filter, shape.table_groups, Divider(lane_groups),
                              Divider(group_blocks)});
      });
}

}  // namespace daconv
