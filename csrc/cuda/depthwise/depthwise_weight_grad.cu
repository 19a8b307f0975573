// A block takes a slab of channels, a batch of taps and a range of pixels.
#include <algorithm>

#include "cuda/depthwise/depthwise.cuh"
#include "cuda/kernels.h"
#include "cuda/reduce.h"

namespace daconv {
namespace {

constexpr int kBiasRow = kTapBatch;  // the bias gradient rides as one more tap

struct WeightGrad {
  Sweep sweep;
  View input, grad_output;
  const void* table;
  void* slices;  // (split, tap and one more, channel)
  int channels, split_pixels;
  Divider by_slabs, by_batches, by_kernel_width;
};

template <typename R>
using Sums = typename R::Values[kTapBatch + 1];

template <typename R>
DACONV_DEVICE void add_pixel(Sums<R>& sums, const WeightGrad& p, const TapOffsets& taps,
                             int first_tap, int channel, int pixel) {
  using T = typename R::T;
  constexpr int kInFlight = 3;
  const Position at = p.sweep.locate(pixel);
  const Site first = p.sweep.site(p.sweep.only_phases(), at, 0, 0);
  const T* const window = p.input.at<T>(at.sample, channel, first.y, first.x);
  const Real<T>* const table =
      static_cast<const Real<T>*>(p.table) + p.sweep.table_offset(at.sample, first_tap, at.y, at.x);
  R grad;
  grad.load(p.grad_output.at<T>(at.sample, channel, at.y, at.x), p.grad_output.c,
            p.channels - channel);
#pragma unroll
  for (int done = 0; done < kTapBatch; done += kInFlight) {
    R inputs[kInFlight] = {};
    Real<T> factors[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (!taps.inside(p.sweep, first, done + i)) continue;
      inputs[i].load(window + taps.offset(p.input, done + i), p.input.c, p.channels - channel);
      factors[i] = table[int64_t{done + i} * p.sweep.table_area()];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
      for (int c = 0; c < R::kSize; ++c) sums[done + i][c] += grad[c] * (factors[i] * inputs[i][c]);
    }
  }
#pragma unroll
  for (int c = 0; c < R::kSize; ++c) sums[kBiasRow][c] += grad[c];
}

// Adds up the block's pixels: within each warp, then across the warps.
template <typename R>
DACONV_DEVICE void store_sums(Sums<R>& sums, const WeightGrad& p, int split, int first_tap,
                              int first_channel) {
  using Number = Real<typename R::T>;
  constexpr int kWidth = kMostSlabRuns * R::kSize;
  __shared__ Number shares[kBlock / kWarp][kTapBatch + 1][kWidth];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int bit = blockDim.x; bit < kWarp; bit *= 2) {
#pragma unroll
    for (int i = 0; i < (kTapBatch + 1) * R::kSize; ++i) {
      Number& sum = sums[i / R::kSize][i % R::kSize];
      sum += __shfl_xor_sync(kAllLanes, sum, bit);
    }
  }
  if (thread % kWarp < blockDim.x) {
#pragma unroll
    for (int i = 0; i < (kTapBatch + 1) * R::kSize; ++i) {
      shares[thread / kWarp][i / R::kSize][threadIdx.x * R::kSize + i % R::kSize] =
          sums[i / R::kSize][i % R::kSize];
    }
  }
  __syncthreads();
  const int width = min(static_cast<int>(blockDim.x) * R::kSize, p.channels - first_channel);
  for (int i = thread; i < (kTapBatch + 1) * kWidth; i += kBlock) {
    const int row = i / kWidth;
    const int tap = row == kBiasRow ? p.sweep.taps : first_tap + row;
    if (i % kWidth >= width || (row == kBiasRow ? first_tap > 0 : tap >= p.sweep.taps)) continue;
    Number total = 0;
#pragma unroll
    for (const auto& share : shares) total += share[row][i % kWidth];
    const int64_t place = (int64_t{split} * (p.sweep.taps + 1) + tap) * p.channels;
    static_cast<Number*>(p.slices)[place + first_channel + i % kWidth] = total;
  }
}

constexpr int kBlocksPerMultiprocessor = 2;

template <typename R>
__global__ __launch_bounds__(kBlock, kBlocksPerMultiprocessor) void depthwise_weight_grad_kernel(
    const __grid_constant__ WeightGrad p) {
  await_earlier_kernels();
  int split = blockIdx.x;
  const int first_tap = p.by_batches.peel(split) * kTapBatch;
  const int first_channel = p.by_slabs.peel(split) * blockDim.x * R::kSize;
  const int channel = first_channel + threadIdx.x * R::kSize;
  const TapOffsets taps(p.sweep, p.by_kernel_width, first_tap);
  const int end = channel < p.channels ? min((split + 1) * p.split_pixels, p.sweep.pixels()) : 0;
  Sums<R> sums = {};
#pragma unroll 1
  for (int pixel = split * p.split_pixels + threadIdx.y; pixel < end; pixel += blockDim.y) {
    add_pixel<R>(sums, p, taps, first_tap, channel, pixel);
  }
  store_sums<R>(sums, p, split, first_tap, first_channel);
}

template <typename R>
void launch_as(const Gpu& gpu, const ConvGradArgs& args) {
  using Number = Real<typename R::T>;
  constexpr int kFewestPixels = 4;  // for each thread, to pay for the sum across the block
  const Geometry& g = args.shape.geometry;
  const int channels = args.shape.in_channels;
  const int runs = ceil_div(channels, R::kSize);
  const int width = slab_runs(args.input, runs);
  const int height = kBlock / width;
  const int slabs = ceil_div(runs, width);
  const int batches = ceil_div(g.taps(), kTapBatch);
  const int64_t tiles = int64_t{slabs} * batches;
  const auto wanted = static_cast<int>(
      std::max<int64_t>(2 * kBlocksPerMultiprocessor * gpu.multiprocessors / tiles, 1));
  const int split_pixels = std::max(ceil_div(g.out_pixels(), wanted), kFewestPixels * height);
  const int splits = ceil_div(g.out_pixels(), split_pixels);
  const int64_t size = int64_t{g.taps() + 1} * channels;
  const Scratch slices(gpu, splits * size * int64_t{sizeof(Number)});
  launch(gpu, depthwise_weight_grad_kernel<R>, {tiles * splits, dim3(width, height)},
         WeightGrad{forward_sweep(g), args.input, args.grad_output, args.taps, slices.as<void>(),
                    channels, split_pixels, Divider(slabs), Divider(batches), Divider(g.x.kernel)});
  sum_parameter_grads(gpu, args, {slices.as<Number>(), splits, size, 1, channels, 0},
                      {slices.as<Number>() + size - channels, splits, size, 1, 0, 0});
}

}  // namespace

void depthwise_weight_grad(const Gpu& gpu, const ConvGradArgs& args) {
  with_run(args.shape.dtype, has_vectors(args),
           [&](auto run) { launch_as<decltype(run)>(gpu, args); });
}

}  // namespace daconv
