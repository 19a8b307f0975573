// What the depthwise weight gradient and tap gradient share. Each warp works alone, on one set of
// kTaps taps, and adds up across its lanes at the end.
#pragma once

#include "cuda/depthwise/depthwise.cuh"

namespace daconv {

constexpr int kStencilWarps = kStencilThreads / kWarp;

struct StencilGrad {
  Stencil stencil;
  Subpixels grad_output;
  int slab_runs = 1;  // a power of two
  Divider by_sets, by_slab_runs, by_kernel_width;

  StencilGrad(const ConvGradArgs& args, const void* table, int taps_in_set)
      : stencil(args.shape, forward_sweep(args.shape.geometry), args.input,
                Table(args.shape, table, args.taps.strides)),
        grad_output(args.grad_output, args.shape.upsample),
        by_sets(args.shape.geometry.taps() / taps_in_set),
        by_kernel_width(args.shape.geometry.x.kernel) {
    constexpr int kWide = 8;  // a wider slab is used only where it leaves no lane idle
    const int runs = ceil_div(stencil.group_channels, kShortRun);
    while (args.input.c == 1 && slab_runs < kWide && slab_runs < runs) slab_runs *= 2;
    if (slab_runs == kWide && runs % (2 * kWide) == 0) slab_runs *= 2;
    by_slab_runs = Divider(slab_runs);
  }

  DACONV_HOST_DEVICE int warp_columns() const { return by_slab_runs.quotient(kWarp); }
  DACONV_HOST_DEVICE int slab_channels() const { return slab_runs * kShortRun; }
  DACONV_DEVICE int own_channel() const { return (lane_index() & (slab_runs - 1)) * kShortRun; }
  DACONV_DEVICE int own_column() const { return by_slab_runs.quotient(lane_index()); }

  template <bool kWeighted, typename R>
  DACONV_DEVICE void load_grads(R (&grads)[kRows], const Column& top,
                                const Channels& channels) const {
    const auto* from =
        grad_output.at<typename R::T>(top, channels.first, kWeighted ? 0 : top.subpixel);
#pragma unroll
    for (int i = 0; i < kRows; ++i, from += grad_output.view.y) {
      grads[i].load(top.y + i < stencil.sweep.y.positions, from, grad_output.view.c,
                    channels.count);
    }
  }
};

}  // namespace daconv
