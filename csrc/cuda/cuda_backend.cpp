// Hands each call to the kernels of its family.
#include <optional>

#include "backend.h"
#include "cuda/bias/bias_kernels.h"
#include "cuda/family_choice.h"
#include "cuda/kernels.h"

namespace daconv {
namespace {

// Fills a pending table. A depthwise filter is packed at the same time, and returned.
PackedDepthwiseFilter prepare(const Gpu& gpu, Family family, const Pass& forward) {
  const bool packs = family == Family::kDepthwise && !forward.shape.weightless;
  PackedDepthwiseFilter packed =
      packs ? PackedDepthwiseFilter(gpu, forward) : PackedDepthwiseFilter();
  if (forward.taps.is_pending()) similarity_forward(gpu, *forward.taps.similarity, packs);
  return packed;
}

void weightless_pass(const Gpu& gpu, Family family, const Pass& pass) {
  if (family != Family::kBand || !band_convolve(gpu, pass)) weightless_convolve(gpu, pass);
}

void conv_forward(const ConvArgs& args) {
  const Gpu gpu = current_gpu();
  const Family family = choose_family(args.shape, gpu.runs);
  const Pass pass = forward_pass(args);
  const PackedDepthwiseFilter packed = prepare(gpu, family, pass);
  if (args.shape.weightless) return weightless_pass(gpu, family, pass);
  if (family == Family::kDepthwise) return depthwise_convolve(gpu, pass, packed.filter());
  if (family == Family::kGather) return gather_convolve(gpu, pass);
  if (family == Family::kStem) return stem_forward(gpu, pass);
  const ChannelsLast input(gpu, args.input, input_extent(args.shape), args.shape.dtype);
  dense_convolve(gpu, family, pass, input.pixels());
}

void weightless_backward(const Gpu& gpu, Family family, const ConvGradArgs& args) {
  if (args.grad_input.data) weightless_pass(gpu, family, input_grad_pass(args));
  if (!args.grad_taps) return;
  if (family != Family::kBand || !band_tap_grad(gpu, args)) weightless_tap_grad(gpu, args);
}

void depthwise_backward(const Gpu& gpu, const ConvGradArgs& args, const DepthwiseFilter& filter) {
  if (args.grad_input.data) depthwise_convolve(gpu, input_grad_pass(args), filter);
  if (args.grad_taps) depthwise_tap_grad(gpu, args, filter);
  if (args.grad_weight.data) depthwise_weight_grad(gpu, args);
}

void gather_backward(const Gpu& gpu, const ConvGradArgs& args) {
  if (args.grad_input.data) gather_convolve(gpu, input_grad_pass(args));
  if (args.grad_taps) gather_tap_grad(gpu, args);
  if (args.grad_weight.data) gather_weight_grad(gpu, args);
}

// Copies of the operands are made once, as late as can be, and dropped early.
void tensor_core_backward(const Gpu& gpu, Family family, const ConvGradArgs& args) {
  const ConvShape& shape = args.shape;
  const bool stem = family == Family::kStem;
  const bool weight_reads_pixels =
      args.grad_weight.data && (stem ? !stem_reads_planes(args) : shape.dtype != DType::kFloat32);
  std::optional<ChannelsLast> grad;
  if (args.grad_input.data || args.grad_taps || weight_reads_pixels) {
    grad.emplace(gpu, args.grad_output, output_extent(shape), shape.dtype);
  }
  const Pixels grad_pixels = grad ? grad->pixels() : Pixels{};
  if (args.grad_input.data) {
    dense_convolve(gpu, stem ? dense_family(shape, gpu.runs) : family, input_grad_pass(args),
                   grad_pixels);
  }
  if (!args.grad_taps && !args.grad_weight.data) return;

  if (stem) {
    if (args.grad_taps) stem_tap_grad(gpu, args, grad_pixels);
    if (args.grad_weight.data) stem_weight_grad(gpu, args, grad_pixels);
    return;
  }
  const ChannelsLast input(gpu, args.input, input_extent(shape), shape.dtype);
  if (args.grad_taps) dense_tap_grad(gpu, family, args, input.pixels(), grad_pixels);
  if (!weight_reads_pixels) grad.reset();
  if (args.grad_weight.data) dense_weight_grad(gpu, family, args, input.pixels(), grad_pixels);
}

void conv_backward(const ConvGradArgs& asked) {
  ConvGradArgs args = asked;
  const Gpu gpu = current_gpu();
  const Family family = choose_family(args.shape, gpu.runs);
  Pass forward = forward_pass_of(args);
  forward.bias = args.input_bias;  // to be packed with the filter
  const PackedDepthwiseFilter packed = prepare(gpu, family, forward);
  if (args.grad_input.data && goes_pixelwise(family, args.shape.geometry)) {
    pixelwise_input_grad(gpu, args);
    args.grad_input = {};
  }
  if (args.shape.weightless) {
    weightless_backward(gpu, family, args);
  } else if (family == Family::kDepthwise) {
    depthwise_backward(gpu, args, packed.filter());
  } else if (family == Family::kGather) {
    gather_backward(gpu, args);
  } else {
    tensor_core_backward(gpu, family, args);
  }
  if (args.grad_bias && !args.grad_weight.data) bias_grad(gpu, args);
}

}  // namespace

const Backend& cuda_backend() {
  static const Backend kBackend{
      [](const SimilarityArgs& args) { similarity_forward(current_gpu(), args); },
      [](const SimilarityGradArgs& args) { similarity_backward(current_gpu(), args); },
      conv_forward,
      conv_backward,
      [](const DepthBiasArgs& args) { depth_bias(current_gpu(), args); },
      [](const DepthBiasGradArgs& args) { depth_bias_backward(current_gpu(), args); },
      [](const ConvShape& shape) { return name_of(choose_family(shape, current_gpu().runs)); },
      [](const ConvShape& shape) {
        return weighs_in_registers(choose_family(shape, current_gpu().runs));
      },
      [](const ConvShape& shape) {
        return !shape.weightless && choose_family(shape, current_gpu().runs) != Family::kDepthwise;
      }};
  return kBackend;
}

}  // namespace daconv
