// The bias gradient on its own, for calls in which no weight-gradient kernel carries it.
#include "cuda/kernels.h"
#include "cuda/reduce/reduce.h"
#include "cuda/runtime/device.cuh"

namespace daconv {
namespace {

struct BiasGrad {
  Sweep sweep;
  View grad_output;
  int channels, splits;
  void* slices;  // (splits, channels)
};

// One warp for each channel and split of the pixels.
template <typename T>
__global__ __launch_bounds__(kBlock) void bias_grad_kernel(const __grid_constant__ BiasGrad p) {
  await_earlier_kernels();
  const int64_t warp = global_index() / kWarp;
  const auto channel = static_cast<int>(warp % p.channels);
  const auto split = static_cast<int>(warp / p.channels);
  if (split >= p.splits) return;
  Real<T> sum = 0;
#pragma unroll 8
  for (int pixel = split * kWarp + lane_index(); pixel < p.sweep.pixels();
       pixel += p.splits * kWarp) {
    const Position at = p.sweep.locate(pixel);
    sum += widen(*p.grad_output.at<T>(at.sample, channel, at.y, at.x));
  }
  sum = sum_over_lanes(sum, 1, kWarp);
  if (lane_index() == 0) static_cast<Real<T>*>(p.slices)[warp] = sum;
}

}  // namespace

void bias_grad(const Gpu& gpu, const ConvGradArgs& args) {
  constexpr int kPixelsPerWarp = 2048;
  const int channels = args.shape.out_channels;
  const int splits = ceil_div(args.shape.geometry.out_pixels(), kPixelsPerWarp);
  const int64_t warps = int64_t{splits} * channels;
  const Scratch slices(gpu, warps * int64_t{sizeof(double)});
  const BiasGrad params{forward_sweep(args.shape.geometry), args.grad_output, channels, splits,
                        slices.as<void>()};
  with_type(args.shape.dtype, [&](auto type) {
    launch(gpu, bias_grad_kernel<decltype(type)>, thread_for_each(warps * kWarp), params);
  });
  ConvGradArgs bias_only = args;
  bias_only.grad_weight = {};
  sum_parameter_grads(gpu, bias_only, {}, {params.slices, splits, channels, 1, 0, 0});
}

}  // namespace daconv
