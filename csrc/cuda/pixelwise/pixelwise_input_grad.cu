// The input gradient where phases would be wasteful (see phase_cost.h), for every family. A thread
// takes one pixel and a few channels, and visits just the windows that hold the pixel.
#include "cuda/kernels.h"
#include "cuda/taps/table.cuh"
#include "cuda/taps/weigher.cuh"

namespace daconv {
namespace {

constexpr int kThreadChannels = 4;

template <typename Number>
struct Pixelwise {
  ConvShape shape;
  Sweep sweep;
  Subpixels grad_output;
  View weight, grad_input;
  Table table;  // or none, and depth
  DepthMap<Number> depth;
  const void* bias;
  Divider by_block_runs, by_run_blocks, by_group_inputs, by_table_channels;
};

// The filter's column for this channel and tap, times a window's gradient.
template <typename T>
DACONV_DEVICE Real<T> term(const Pixelwise<Real<T>>& p, const T* grads, int channel, int row,
                           int column) {
  const int64_t grad_step = p.grad_output.view.c;
  if (p.shape.weightless) return widen(grads[channel * grad_step]);
  const int input = p.by_group_inputs.peel(channel);
  const int outputs = p.shape.group_outputs();
  const T* weight = p.weight.template at<T>(channel * outputs, input, row, column);
  grads += channel * outputs * grad_step;
  Real<T> sum = 0;
#pragma unroll 4
  for (int i = 0; i < outputs; ++i)
    sum += widen(weight[i * p.weight.n]) * widen(grads[i * grad_step]);
  return sum;
}

template <typename Number>
DACONV_DEVICE Number depth_at(const Pixelwise<Number>& p, int sample, int y, int x) {
  const Geometry& g = p.shape.geometry;
  return load_depth(p.depth, !p.table.entries.view.data & g.y.inside(y) & g.x.inside(x),
                    (sample * g.y.in + y) * g.x.in + x);
}

template <typename T>
__global__ __launch_bounds__(kBlock, sizeof(T) <= 4 ? 3 : 2) void pixelwise_input_grad_kernel(
    const __grid_constant__ Pixelwise<Real<T>> p) {
  const Geometry& g = p.shape.geometry;
  const Sweep& sweep = p.sweep;
  int block = blockIdx.x;
  int own = threadIdx.x;
  const int run =
      p.by_run_blocks.peel(block) * p.by_block_runs.divisor() + p.by_block_runs.peel(own);
  const Position at = sweep.locate(block * p.by_block_runs.quotient(kBlock) + own);
  const int first = run * kThreadChannels;
  const int count = min(kThreadChannels, p.shape.in_channels - first);
  const Phases phases = phases_of_pixel(g, sweep, at);
  await_earlier_kernels();
  if (at.sample >= g.batch || count <= 0) return;

  const Real<T> alpha = load_alpha(p.depth);
  const Real<T> own_depth = depth_at(p, at.sample, at.y, at.x);
  const int subpixels = p.shape.upsample * p.shape.upsample;
  Real<T> sums[kThreadChannels] = {};
  for (int down = 0; down < phases.y.taps; ++down) {
    for (int across = 0; across < phases.x.taps; ++across) {
      const Position window{at.sample, sweep.y.source(phases.y, 0, down),
                            sweep.x.source(phases.x, 0, across)};
      const int row = phases.y.first_tap + down * sweep.y.tap_step;
      const int column = phases.x.first_tap + across * sweep.x.tap_step;
      const Real<T> centre = depth_at(p, at.sample, g.y.centre(window.y), g.x.centre(window.x));
      const Real<T> from_depth = weight_at(alpha, distance(centre, own_depth));
      for (int subpixel = 0; subpixel < subpixels; ++subpixel) {
        const T* grads = p.grad_output.template at<T>(window, 0, subpixel);
#pragma unroll
        for (int i = 0; i < kThreadChannels; ++i) {
          if (i >= count) break;
          const int64_t entry =
              p.table.entries.offset(window, p.by_table_channels.quotient(first + i), subpixel) +
              (row * g.x.kernel + column) * p.table.tap_step;
          const Real<T> factor =
              p.table.entries.view.data ? p.table.template load<T>(entry) : from_depth;
          sums[i] += factor * term<T>(p, grads, first + i, row, column);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kThreadChannels; ++i) {
    if (i >= count) break;
    if (p.bias) sums[i] += widen(static_cast<const T*>(p.bias)[first + i]);
    *p.grad_input.template at<T>(at.sample, first + i, at.y, at.x) = narrow<T>(sums[i]);
  }
}

}  // namespace

void pixelwise_input_grad(const Gpu& gpu, const ConvGradArgs& args) {
  constexpr int kWidestSlab = 8;
  const ConvShape& shape = args.shape;
  const int runs = ceil_div(shape.in_channels, kThreadChannels);
  int block_runs = 1;
  while (args.grad_input.c == 1 && block_runs < kWidestSlab && block_runs < runs) block_runs *= 2;
  const int run_blocks = ceil_div(runs, block_runs);
  const int64_t blocks =
      int64_t{ceil_div(shape.geometry.in_pixels(), kBlock / block_runs)} * run_blocks;
  with_type(shape.dtype, [&](auto type) {
    using T = decltype(type);
    using Depth = DepthMap<Real<T>>;
    launch(gpu, pixelwise_input_grad_kernel<T>, {blocks, kBlock},
           Pixelwise<Real<T>>{shape, pixelwise_sweep(shape.geometry),
                              Subpixels(args.grad_output, shape.upsample), args.weight,
                              args.grad_input, Table(shape, args.taps.table, args.taps.strides),
                              args.taps.table ? Depth() : Depth(*args.taps.similarity),
                              args.input_bias, Divider(block_runs), Divider(run_blocks),
                              Divider(shape.group_inputs()), Divider(shape.table_channels())});
  });
}

}  // namespace daconv
