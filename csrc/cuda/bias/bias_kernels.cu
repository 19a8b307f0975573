// Picks the depth bias's kernels, and adds up the slices of its weight gradient in a fixed order.
#include "cuda/bias/surface.cuh"
#include "family.h"

namespace daconv {
namespace {

// Forcing gather, as for convolutions, keeps a call off the tensor cores.
bool uses_tensor_cores(const Gpu& gpu, const DepthBias& bias) {
  const bool suits =
      element_bytes(bias.dtype) == 2 || (bias.dtype == DType::kFloat32 && bias.allow_tf32);
  return suits && gpu.runs.sm80 && forced_family() != Family::kGather;
}

struct SliceSum {
  Surface surface;
  View grad_weight;
  const void* slices;
  int count;
  Divider by_taps;
};

constexpr int kSumWarps = 16;

// A block takes 32 elements of the result, and each of its warps a share of the slices.
template <typename Weight>
__global__ __launch_bounds__(kSumWarps* kWarp) void bias_sum_kernel(
    const __grid_constant__ SliceSum p) {
  using Number = Real<Weight>;
  __shared__ Number shares[kSumWarps][kWarp];
  const Surface& surface = p.surface;
  const int element = blockIdx.x * kWarp + lane_index();
  int channel = element / kFeatures;
  int tap = p.by_taps.peel(channel);
  const int side_tap = tap < surface.taps.centre ? tap : tap - 1;
  const bool exists = channel < surface.bias.channels, is_summed = tap != surface.taps.centre;
  const Number* const first = static_cast<const Number*>(p.slices) +
                              (channel * surface.taps.count + side_tap) * kFeatures +
                              element % kFeatures;
  await_earlier_kernels();

  const Number gain = surface.load_gain<Weight>(channel);
  Number sum = 0;
#pragma unroll 8
  for (int slice = warp_index(); slice < p.count; slice += kSumWarps) {
    sum += ptx::load_if<Number>(exists && is_summed, first + slice * surface.slice_size());
  }
  shares[warp_index()][lane_index()] = sum;
  __syncthreads();
  if (warp_index() > 0 || !exists) return;
#pragma unroll
  for (int warp = 1; warp < kSumWarps; ++warp) sum += shares[warp][lane_index()];
  const int column = surface.by_kernel_width.peel(tap);
  *p.grad_weight.at<Weight>(channel, element % kFeatures, tap, column) = narrow<Weight>(gain * sum);
}

void weight_grad(const Gpu& gpu, const DepthBiasGradArgs& args) {
  const DepthBias& bias = args.bias;
  const Surface surface(bias, 1);
  BiasSlices slices;
  if (surface.taps.count > 0) {
    slices = uses_tensor_cores(gpu, bias) ? bias_slices_on_tensor_cores(gpu, args)
                                          : bias_slices_in_tiles(gpu, args);
  }
  const int taps = bias.geometry.taps();
  const Grid grid{ceil_div(bias.channels * taps * kFeatures, kWarp), kSumWarps * kWarp};
  with_type(bias.weight_dtype, [&]<typename Weight>(Weight /*type*/) {
    launch(
        gpu, bias_sum_kernel<Weight>, grid,
        SliceSum{surface, args.grad_weight, slices.memory.as<void>(), slices.count, Divider(taps)});
  });
}

}  // namespace

void depth_bias(const Gpu& gpu, const DepthBiasArgs& args) {
  if (uses_tensor_cores(gpu, args.bias)) return add_bias_on_tensor_cores(gpu, args);
  add_bias_in_tiles(gpu, args);
}

void depth_bias_backward(const Gpu& gpu, const DepthBiasGradArgs& args) {
  if (args.grad_weight.data) weight_grad(gpu, args);
  if (args.grad_steps) bias_step_grads(gpu, args);
}

}  // namespace daconv
