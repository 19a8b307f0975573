// torch.ops.daconv.*: check the arguments, allocate the results and call the device's back end.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <string>
#include <tuple>

#include "checks.h"
#include "on_device.h"
#include "require.h"
#include "tensor.h"

namespace daconv {
namespace {

// The dense tensors behind TapWeights.
struct TapTensors {
  OptionalTensor table, depth;
  SimilarityArgs similarity{};

  [[nodiscard]] TapWeights weights(const ConvShape& shape) const {
    return {table ? table->data_ptr() : nullptr, depth ? &similarity : nullptr,
            contiguous_table(shape.geometry)};
  }
};

TapTensors from_depth(const Tensor& depth, const OptionalTensor& alpha_tensor, double alpha,
                      std::optional<double> missing, const Sizes& window, int64_t divisor) {
  SimilarityArgs args = checked_similarity(depth, alpha_tensor, alpha, missing, window);
  require(divisor >= 0 && divisor <= static_cast<int64_t>(Divisor::kImageOnly),
          "divisor must be 0, 1 or 2, not ", divisor);
  const Tensor dense_depth = dense(depth);
  args.depth = dense_depth.data_ptr();
  args.divisor = static_cast<Divisor>(divisor);
  return {std::nullopt, dense_depth, args};
}

Tensor add_table(TapTensors& taps, const Tensor& depth) {
  Tensor table =
      allocate(table_sizes(taps.similarity.geometry), depth.scalar_type(), depth.device());
  taps.table = table;
  taps.similarity.taps = table.data_ptr();
  return table;
}

Tensor similarity(const Tensor& depth, const OptionalTensor& alpha_tensor, double alpha,
                  std::optional<double> missing, const Sizes& window, int64_t divisor) {
  TapTensors taps = from_depth(depth, alpha_tensor, alpha, missing, window, divisor);
  Tensor table = add_table(taps, depth);
  if (taps.similarity.geometry.batch > 0) OnDevice(depth)->similarity(taps.similarity);
  return table;
}

// `taps` is the forward result. It may be left out if that had no divisor.
std::tuple<Tensor, Tensor> similarity_backward(const Tensor& grad_taps, const OptionalTensor& taps,
                                               const Tensor& depth,
                                               const OptionalTensor& alpha_tensor, double alpha,
                                               std::optional<double> missing, const Sizes& window,
                                               bool want_depth, bool want_alpha) {
  TapTensors forward = from_depth(depth, alpha_tensor, alpha, missing, window, 0);
  const Geometry& g = forward.similarity.geometry;
  const ScalarType type = depth.scalar_type();
  check_tensor("grad_taps", grad_taps, table_sizes(g), type, depth);
  if (taps) {
    check_tensor("taps", *taps, table_sizes(g), type, depth);
    forward.similarity.taps = forward.table.emplace(dense(*taps)).data_ptr();
  }

  const OnDevice backend(depth);
  const Tensor dense_grad = dense(grad_taps);
  const Tensor grad_depth = allocate_if(want_depth, depth.sizes().vec(), type, depth);
  Tensor grad_alpha = allocate_if(want_alpha, {}, type, depth);
  if (g.batch > 0) {
    backend->similarity_backward({forward.similarity, dense_grad.data_ptr(),
                                  data_if(want_depth, grad_depth),
                                  data_if(want_alpha, grad_alpha)});
  } else {
    torch::stable::zero_(grad_alpha);
  }
  return {grad_depth, grad_alpha};
}

// A convolution whose input and weight have been checked.
struct Conv {
  const Tensor& input;
  const OptionalTensor& weight;
  ConvShape shape;
  bool channels_last;
  OnDevice backend;

  Conv(const Tensor& input, const OptionalTensor& weight, const Sizes& window, int64_t groups,
       bool channels_last, bool allow_tf32)
      : input(input),
        weight(weight),
        shape(checked_conv(input, weight, window, groups, allow_tf32)),
        channels_last(channels_last),
        backend(input) {}

  [[nodiscard]] View weight_view() const { return weight ? view_of(*weight) : View{}; }
};

TapTensors from_table(const Conv& conv, const Tensor& taps) {
  const ConvShape& shape = conv.shape;
  check_tensor("taps", taps, table_sizes(shape.geometry), table_type(shape.dtype), conv.input);
  return {dense(taps), std::nullopt};
}

// Depth, with an empty table if the back end needs one.
template <typename... Options>
TapTensors for_conv(const Conv& conv, const Tensor& depth, const Options&... options) {
  const Geometry& g = conv.shape.geometry;
  check_tensor("depth", depth, {g.batch, g.y.in, g.x.in}, table_type(conv.shape.dtype), conv.input);
  TapTensors taps = from_depth(depth, options...);
  require(taps.similarity.divisor == Divisor::kNone || !conv.weight,
          "a divisor is for pooling, which has no weight");
  if (!conv.backend->reads_depth(conv.shape)) add_table(taps, depth);
  return taps;
}

Tensor run_forward(const Conv& conv, const TapTensors& taps, const OptionalTensor& bias) {
  const Tensor& input = conv.input;
  const ScalarType type = input.scalar_type();
  require(conv.weight || !bias, "there is a bias, but weight is None");
  if (bias) check_tensor("bias", *bias, {conv.shape.out_channels}, type, input);
  const Tensor dense_bias = bias ? dense(*bias) : input;
  Tensor output = allocate(output_sizes(conv.shape), type, input.device(), conv.channels_last);
  if (conv.shape.geometry.batch > 0) {
    conv.backend->conv_forward({conv.shape, view_of(input), conv.weight_view(),
                                taps.weights(conv.shape), data_if(bias.has_value(), dense_bias),
                                view_of(output)});
  }
  return output;
}

// Of the input, the tap weights, the weight and the bias.
using Gradients = std::tuple<Tensor, Tensor, Tensor, Tensor>;

Gradients run_backward(const Conv& conv, const TapTensors& taps, const Tensor& grad_output,
                       bool want_input, bool want_taps, bool want_weight, bool want_bias) {
  const Tensor& input = conv.input;
  const ConvShape& shape = conv.shape;
  const ScalarType type = input.scalar_type();
  check_tensor("grad_output", grad_output, output_sizes(shape), type, input);
  require(conv.weight || !want_weight, "want_weight is set, but weight is None");
  const Tensor grad_input =
      allocate_if(want_input, input.sizes().vec(), type, input, conv.channels_last);
  const Tensor grad_taps =
      allocate_if(want_taps, table_sizes(shape.geometry), table_type(shape.dtype), input);
  Tensor grad_weight = conv.weight && want_weight ? torch::stable::empty_like(*conv.weight)
                                                  : allocate({0}, type, input.device());
  Tensor grad_bias = allocate_if(want_bias, {shape.out_channels}, type, input);
  if (shape.geometry.batch > 0) {
    conv.backend->conv_backward({shape, view_of(input), conv.weight_view(),
                                 taps.weights(conv.shape), view_of(grad_output),
                                 view_if(want_input, grad_input), view_if(want_weight, grad_weight),
                                 data_if(want_taps, grad_taps), data_if(want_bias, grad_bias)});
  } else {
    torch::stable::zero_(grad_weight);
    torch::stable::zero_(grad_bias);
  }
  return {grad_input, grad_taps, grad_weight, grad_bias};
}

Tensor conv_forward(const Tensor& input, const Tensor& taps, const OptionalTensor& weight,
                    const OptionalTensor& bias, const Sizes& window, int64_t groups,
                    bool channels_last, bool allow_tf32) {
  const Conv conv(input, weight, window, groups, channels_last, allow_tf32);
  if (conv.backend.may_leave_range(conv.shape)) {
    return narrowed(conv_forward(widened("input", input), taps, widened("weight", weight),
                                 widened("bias", bias), window, groups, channels_last, true));
  }
  return run_forward(conv, from_table(conv, taps), bias);
}

Gradients conv_backward(const Tensor& grad_output, const Tensor& input, const Tensor& taps,
                        const OptionalTensor& weight, const Sizes& window, int64_t groups,
                        bool channels_last, bool allow_tf32, bool want_input, bool want_taps,
                        bool want_weight, bool want_bias) {
  const Conv conv(input, weight, window, groups, channels_last, allow_tf32);
  if (conv.backend.may_leave_range(conv.shape) && (want_input || want_weight)) {
    const auto [grad_input, grad_taps, grad_weight, grad_bias] =
        conv_backward(widened("grad_output", grad_output), widened("input", input), taps,
                      widened("weight", weight), window, groups, channels_last, true, want_input,
                      want_taps, want_weight, want_bias);
    return {narrowed(grad_input), grad_taps, narrowed(grad_weight), narrowed(grad_bias)};
  }
  return run_backward(conv, from_table(conv, taps), grad_output, want_input, want_taps, want_weight,
                      want_bias);
}

// These two are similarity and then the convolution, in one call and where possible without a
// table.
Tensor depth_conv_forward(const Tensor& input, const OptionalTensor& weight,
                          const OptionalTensor& bias, const Tensor& depth,
                          const OptionalTensor& alpha_tensor, double alpha,
                          std::optional<double> missing, const Sizes& window, int64_t divisor,
                          int64_t groups, bool channels_last, bool allow_tf32) {
  const Conv conv(input, weight, window, groups, channels_last, allow_tf32);
  return run_forward(conv, for_conv(conv, depth, alpha_tensor, alpha, missing, window, divisor),
                     bias);
}

Gradients depth_conv_backward(const Tensor& grad_output, const Tensor& input,
                              const OptionalTensor& weight, const Tensor& depth,
                              const OptionalTensor& alpha_tensor, double alpha,
                              std::optional<double> missing, const Sizes& window, int64_t divisor,
                              int64_t groups, bool channels_last, bool allow_tf32, bool want_input,
                              bool want_taps, bool want_weight, bool want_bias) {
  const Conv conv(input, weight, window, groups, channels_last, allow_tf32);
  return run_backward(conv, for_conv(conv, depth, alpha_tensor, alpha, missing, window, divisor),
                      grad_output, want_input, want_taps, want_weight, want_bias);
}

std::string family(const Tensor& input, const OptionalTensor& weight, const Sizes& window,
                   int64_t groups, bool allow_tf32) {
  return OnDevice(input)->family(checked_conv(input, weight, window, groups, allow_tf32));
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("similarity", TORCH_BOX(&similarity));
  library.impl("similarity_backward", TORCH_BOX(&similarity_backward));
  library.impl("conv_forward", TORCH_BOX(&conv_forward));
  library.impl("conv_backward", TORCH_BOX(&conv_backward));
  library.impl("depth_conv_forward", TORCH_BOX(&depth_conv_forward));
  library.impl("depth_conv_backward", TORCH_BOX(&depth_conv_backward));
  library.impl("family", TORCH_BOX(&family));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(daconv, library) {
  library.def(
      "similarity(Tensor depth, Tensor? alpha_tensor, float alpha, float? missing, int[] window, "
      "int divisor) -> Tensor");
  library.def(
      "similarity_backward(Tensor grad_taps, Tensor? taps, Tensor depth, Tensor? alpha_tensor, "
      "float alpha, float? missing, int[] window, bool want_depth, bool want_alpha) "
      "-> (Tensor, Tensor)");
  library.def(
      "conv_forward(Tensor input, Tensor taps, Tensor? weight, Tensor? bias, int[] window, "
      "int groups, bool channels_last, bool allow_tf32) -> Tensor");
  library.def(
      "conv_backward(Tensor grad_output, Tensor input, Tensor taps, Tensor? weight, int[] window, "
      "int groups, bool channels_last, bool allow_tf32, bool want_input, bool want_taps, "
      "bool want_weight, bool want_bias) -> (Tensor, Tensor, Tensor, Tensor)");
  library.def(
      "depth_conv_forward(Tensor input, Tensor? weight, Tensor? bias, Tensor depth, "
      "Tensor? alpha_tensor, float alpha, float? missing, int[] window, int divisor, int groups, "
      "bool channels_last, bool allow_tf32) -> Tensor");
  library.def(
      "depth_conv_backward(Tensor grad_output, Tensor input, Tensor? weight, Tensor depth, "
      "Tensor? alpha_tensor, float alpha, float? missing, int[] window, int divisor, int groups, "
      "bool channels_last, bool allow_tf32, bool want_input, bool want_taps, bool want_weight, "
      "bool want_bias) -> (Tensor, Tensor, Tensor, Tensor)");
  library.def(
      "family(Tensor input, Tensor? weight, int[] window, int groups, bool allow_tf32) -> str");
}

STABLE_TORCH_LIBRARY_IMPL(daconv, CPU, library) { implement(library); }

#ifdef DACONV_WITH_CUDA
STABLE_TORCH_LIBRARY_IMPL(daconv, CUDA, library) { implement(library); }
#endif

}  // namespace daconv
