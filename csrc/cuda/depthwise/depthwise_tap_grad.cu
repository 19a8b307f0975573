// A block takes a batch of taps and some pixels, and walks through the channels slab by slab.
#include "cuda/depthwise/depthwise.cuh"
#include "cuda/kernels.h"

namespace daconv {
namespace {

constexpr int kPixels = 4;  // for each thread

struct TapGrad {
  Sweep sweep;
  View input, weight, grad_output;
  void* grad_taps;
  int channels;
  Divider by_batches, by_kernel_width, by_batch_taps, by_last_taps;
};

template <typename R>
DACONV_DEVICE void add_run(Real<typename R::T> (&dots)[kTapBatch], const TapGrad& p,
                           const TapOffsets& taps, const Position& at, int channel) {
  using T = typename R::T;
  const Site first = p.sweep.site(p.sweep.only_phases(), at, 0, 0);
  const T* const window = p.input.at<T>(at.sample, channel, first.y, first.x);
  R grad;
  grad.load(p.grad_output.at<T>(at.sample, channel, at.y, at.x), p.grad_output.c,
            p.channels - channel);
  R inputs[kTapBatch];
#pragma unroll
  for (int i = 0; i < kTapBatch; ++i) {
    if (!taps.inside(p.sweep, first, i)) continue;
    inputs[i].load(window + taps.offset(p.input, i), p.input.c, p.channels - channel);
  }
#pragma unroll
  for (int i = 0; i < kTapBatch; ++i) {
    if (!taps.inside(p.sweep, first, i)) continue;
    typename R::Values weights;
    SharedWeights<R>::load(weights, i);
#pragma unroll
    for (int c = 0; c < R::kSize; ++c) dots[i] += grad[c] * weights[c] * inputs[i][c];
  }
}

template <typename R>
__global__ __launch_bounds__(kBlock,
                             2) void depthwise_tap_grad_kernel(const __grid_constant__ TapGrad p) {
  using Number = Real<typename R::T>;
  await_earlier_kernels();
  int block = blockIdx.x;
  const int first_tap = p.by_batches.peel(block) * kTapBatch;
  const Divider& by_taps = first_tap + kTapBatch <= p.sweep.taps ? p.by_batch_taps : p.by_last_taps;
  const TapOffsets taps(p.sweep, p.by_kernel_width, first_tap);
  const int first_pixel = block * kPixels * blockDim.y + threadIdx.y;

  Number dots[kPixels][kTapBatch] = {};
  for (int first = 0; first < p.channels; first += blockDim.x * R::kSize) {
    SharedWeights<R>::stage(p.weight, p.by_kernel_width, first, p.channels, first_tap, by_taps);
    const int channel = first + threadIdx.x * R::kSize;
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      const Position at = p.sweep.locate(first_pixel + i * blockDim.y);
      if (at.sample < p.sweep.batch && channel < p.channels)
        add_run<R>(dots[i], p, taps, at, channel);
    }
    __syncthreads();
  }

  for (int bit = 1; bit < blockDim.x; bit *= 2) {
#pragma unroll
    for (int i = 0; i < kPixels * kTapBatch; ++i) {
      Number& dot = dots[i / kTapBatch][i % kTapBatch];
      dot += __shfl_xor_sync(kAllLanes, dot, bit);
    }
  }
#pragma unroll
  for (int i = 0; i < kPixels; ++i) {
    const Position at = p.sweep.locate(first_pixel + i * blockDim.y);
    if (threadIdx.x > 0 || at.sample >= p.sweep.batch) break;
#pragma unroll
    for (int tap = 0; tap < kTapBatch; ++tap) {
      if (tap >= by_taps.divisor()) break;
      const int64_t place = p.sweep.table_offset(at.sample, first_tap + tap, at.y, at.x);
      static_cast<Number*>(p.grad_taps)[place] = dots[i][tap];
    }
  }
}

template <typename R>
void launch_as(const Gpu& gpu, const ConvGradArgs& args) {
  const Geometry& g = args.shape.geometry;
  const int channels = args.shape.in_channels;
  const int width = slab_runs(args.input, ceil_div(channels, R::kSize));
  const int height = kBlock / width;
  const int batches = ceil_div(g.taps(), kTapBatch);
  const Grid grid{int64_t{ceil_div(g.out_pixels(), kPixels * height)} * batches,
                  dim3(width, height), SharedWeights<R>::bytes(width, kTapBatch)};
  launch(gpu, depthwise_tap_grad_kernel<R>, grid,
         TapGrad{forward_sweep(g), args.input, args.weight, args.grad_output, args.grad_taps,
                 channels, Divider(batches), Divider(g.x.kernel), Divider(kTapBatch),
                 Divider(g.taps() - (batches - 1) * kTapBatch)});
}

}  // namespace

void depthwise_tap_grad(const Gpu& gpu, const ConvGradArgs& args) {
  with_run(args.shape.dtype, has_vectors(args),
           [&](auto run) { launch_as<decltype(run)>(gpu, args); });
}

}  // namespace daconv
