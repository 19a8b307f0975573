// torch.ops.daconv.*: check the arguments, allocate the results and call the device's back end.
// A result that was not asked for is a tensor of shape (0,).
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <string>
#include <tuple>

#include "backend.h"
#include "checks.h"
#include "require.h"
#include "tensor.h"

namespace daconv {
namespace {

// The back end for a tensor, with its device made current.
class OnDevice {
 public:
  explicit OnDevice([[maybe_unused]] const Tensor& tensor) {
#ifdef DACONV_WITH_CUDA
    if (tensor.is_cuda()) {
      guard_.emplace(tensor.get_device_index());
      backend_ = &cuda_backend();
    }
#endif
  }
  const Backend* operator->() const { return backend_; }

 private:
  const Backend* backend_ = &cpu_backend();
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

Tensor allocate_if(bool wanted, const Sizes& sizes, ScalarType type, const Tensor& anchor,
                   bool channels_last = false) {
  return allocate(wanted ? sizes : Sizes{0}, type, anchor.device(), wanted && channels_last);
}

void* data_if(bool wanted, const Tensor& tensor) { return wanted ? tensor.data_ptr() : nullptr; }

View view_if(bool wanted, const Tensor& tensor) { return wanted ? view_of(tensor) : View{}; }

// Tap weights as the back ends take them: a dense table, or the depth that stands for one.
struct TapWeights {
  OptionalTensor table, depth;
  SimilarityArgs similarity{};

  // A table that was made for this depth, and is still empty.
  [[nodiscard]] const SimilarityArgs* pending() const {
    return similarity.taps && similarity.geometry.batch > 0 ? &similarity : nullptr;
  }
  [[nodiscard]] const void* data() const { return table ? table->data_ptr() : nullptr; }
};

TapWeights from_table(const Tensor& taps, const ConvShape& shape, const Tensor& input) {
  check_tensor("taps", taps, table_sizes(shape.geometry), table_type(shape.dtype), input);
  return {dense(taps), std::nullopt};
}

TapWeights from_depth(const Tensor& depth, const OptionalTensor& alpha_tensor, double alpha,
                      std::optional<double> missing, const Sizes& window, int64_t divisor) {
  SimilarityArgs args = checked_similarity(depth, alpha_tensor, alpha, missing, window);
  require(divisor >= 0 && divisor <= static_cast<int64_t>(Divisor::kImageOnly),
          "divisor must be 0, 1 or 2, not ", divisor);
  const Tensor dense_depth = dense(depth);
  args.depth = dense_depth.data_ptr();
  args.divisor = static_cast<Divisor>(divisor);
  return {std::nullopt, dense_depth, args};
}

Tensor add_table(TapWeights& taps, const Tensor& depth) {
  Tensor table =
      allocate(table_sizes(taps.similarity.geometry), depth.scalar_type(), depth.device());
  taps.table = table;
  taps.similarity.taps = table.data_ptr();
  return table;
}

// Depth for a convolution of `input`. It gets a table if it is wanted or the back end needs
// it.
template <typename... Options>
TapWeights for_conv(const OnDevice& backend, const ConvShape& shape, const Tensor& input,
                    bool want_table, const Tensor& depth, const Options&... options) {
  const Geometry& g = shape.geometry;
  check_tensor("depth", depth, {g.batch, g.y.in, g.x.in}, table_type(shape.dtype), input);
  TapWeights taps = from_depth(depth, options...);
  if (want_table || taps.similarity.divisor != Divisor::kNone || !backend->reads_depth(shape)) {
    add_table(taps, depth);
  }
  return taps;
}

Tensor similarity(const Tensor& depth, const OptionalTensor& alpha_tensor, double alpha,
                  std::optional<double> missing, const Sizes& window, int64_t divisor) {
  TapWeights taps = from_depth(depth, alpha_tensor, alpha, missing, window, divisor);
  Tensor table = add_table(taps, depth);
  if (taps.pending()) OnDevice(depth)->similarity(taps.similarity);
  return table;
}

std::tuple<Tensor, Tensor> similarity_backward(const Tensor& grad_taps, const Tensor& taps,
                                               const Tensor& depth,
                                               const OptionalTensor& alpha_tensor, double alpha,
                                               std::optional<double> missing, const Sizes& window,
                                               bool want_depth, bool want_alpha) {
  SimilarityArgs forward = checked_similarity(depth, alpha_tensor, alpha, missing, window);
  const Geometry& g = forward.geometry;
  const ScalarType type = depth.scalar_type();
  check_tensor("grad_taps", grad_taps, table_sizes(g), type, depth);
  check_tensor("taps", taps, table_sizes(g), type, depth);

  const OnDevice backend(depth);
  const Tensor dense_depth = dense(depth);
  const Tensor dense_taps = dense(taps);
  const Tensor dense_grad = dense(grad_taps);
  const Tensor grad_depth = allocate_if(want_depth, depth.sizes().vec(), type, depth);
  const Tensor alpha_terms = allocate_if(want_alpha, {g.batch, g.y.out, g.x.out}, type, depth);
  forward.depth = dense_depth.data_ptr();
  forward.taps = dense_taps.data_ptr();
  if (g.batch > 0) {
    backend->similarity_backward({forward, dense_grad.data_ptr(), data_if(want_depth, grad_depth),
                                  data_if(want_alpha, alpha_terms)});
  }
  return {grad_depth, alpha_terms};
}

void check_bias(const OptionalTensor& bias, const ConvShape& shape, const Tensor& input) {
  if (bias) check_tensor("bias", *bias, {shape.out_channels}, input.scalar_type(), input);
}

Tensor run_forward(const OnDevice& backend, const ConvShape& shape, const Tensor& input,
                   const TapWeights& taps, const OptionalTensor& weight, const OptionalTensor& bias,
                   bool channels_last) {
  const Tensor dense_bias = bias ? dense(*bias) : input;
  Tensor output = allocate(output_sizes(shape), input.scalar_type(), input.device(), channels_last);
  if (shape.geometry.batch > 0) {
    backend->conv_forward({shape, view_of(input), weight ? view_of(*weight) : View{}, taps.data(),
                           data_if(bias.has_value(), dense_bias), view_of(output), &taps.similarity,
                           taps.pending()});
  }
  return output;
}

Tensor conv_forward(const Tensor& input, const Tensor& taps, const OptionalTensor& weight,
                    const OptionalTensor& bias, const Sizes& window, int64_t groups,
                    bool channels_last, bool allow_tf32) {
  const ConvShape shape = checked_conv(input, weight, window, groups, allow_tf32);
  check_bias(bias, shape, input);
  return run_forward(OnDevice(input), shape, input, from_table(taps, shape, input), weight, bias,
                     channels_last);
}

// similarity and then conv_forward, in one call and where possible without a table.
std::tuple<Tensor, Tensor> depth_conv_forward(const Tensor& input, const OptionalTensor& weight,
                                              const OptionalTensor& bias, const Tensor& depth,
                                              const OptionalTensor& alpha_tensor, double alpha,
                                              std::optional<double> missing, const Sizes& window,
                                              int64_t divisor, int64_t groups, bool channels_last,
                                              bool allow_tf32, bool want_taps) {
  const ConvShape shape = checked_conv(input, weight, window, groups, allow_tf32);
  check_bias(bias, shape, input);
  const OnDevice backend(input);
  const TapWeights taps = for_conv(backend, shape, input, want_taps, depth, alpha_tensor, alpha,
                                   missing, window, divisor);
  return {
      run_forward(backend, shape, input, taps, weight, bias, channels_last),
      want_taps && taps.table ? *taps.table : allocate({0}, depth.scalar_type(), depth.device())};
}

// The gradients of weight and bias, and what the back end is told so far.
struct FilterGrads {
  Tensor weight, bias;
  ConvGradArgs args;

  FilterGrads(const ConvShape& shape, const Tensor& grad_output, const Tensor& input,
              const OptionalTensor& filter, bool want_weight, bool want_bias)
      : weight(filter && want_weight ? torch::stable::empty_like(*filter)
                                     : allocate({0}, input.scalar_type(), input.device())),
        bias(allocate_if(want_bias, {shape.out_channels}, input.scalar_type(), input)),
        args{} {
    check_tensor("grad_output", grad_output, output_sizes(shape), input.scalar_type(), input);
    require(filter || !want_weight, "want_weight is set, but weight is None");
    args.shape = shape;
    args.input = view_of(input);
    args.weight = filter ? view_of(*filter) : View{};
    args.grad_output = view_of(grad_output);
    args.grad_weight = view_if(want_weight, weight);
    args.grad_bias = data_if(want_bias, bias);
  }

  void run(const OnDevice& backend, const TapWeights& taps) {
    if (taps.pending()) backend->similarity(taps.similarity);
    args.taps = taps.data();
    args.similarity = &taps.similarity;
    if (args.shape.geometry.batch > 0) return backend->conv_backward(args);
    torch::stable::zero_(weight);
    torch::stable::zero_(bias);
  }
};

std::tuple<Tensor, Tensor, Tensor, Tensor> conv_backward(
    const Tensor& grad_output, const Tensor& input, const Tensor& taps,
    const OptionalTensor& weight, const Sizes& window, int64_t groups, bool channels_last,
    bool allow_tf32, bool want_input, bool want_taps, bool want_weight, bool want_bias) {
  const ConvShape shape = checked_conv(input, weight, window, groups, allow_tf32);
  const TapWeights table = from_table(taps, shape, input);
  FilterGrads grads(shape, grad_output, input, weight, want_weight, want_bias);
  const Tensor grad_input =
      allocate_if(want_input, input.sizes().vec(), input.scalar_type(), input, channels_last);
  const Tensor grad_taps =
      allocate_if(want_taps, table_sizes(shape.geometry), taps.scalar_type(), input);
  grads.args.grad_input = view_if(want_input, grad_input);
  grads.args.grad_taps = data_if(want_taps, grad_taps);
  grads.run(OnDevice(input), table);
  return {grad_input, grad_taps, grads.weight, grads.bias};
}

// The gradients of depth_conv_forward's weight and bias, where possible without a table.
std::tuple<Tensor, Tensor> depth_filter_backward(const Tensor& grad_output, const Tensor& input,
                                                 const Tensor& weight, const Tensor& depth,
                                                 const OptionalTensor& alpha_tensor, double alpha,
                                                 std::optional<double> missing, const Sizes& window,
                                                 int64_t divisor, int64_t groups, bool allow_tf32,
                                                 bool want_bias) {
  const ConvShape shape = checked_conv(input, weight, window, groups, allow_tf32);
  FilterGrads grads(shape, grad_output, input, weight, true, want_bias);
  const OnDevice backend(input);
  grads.run(backend, for_conv(backend, shape, input, false, depth, alpha_tensor, alpha, missing,
                              window, divisor));
  return {grads.weight, grads.bias};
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
  library.impl("depth_filter_backward", TORCH_BOX(&depth_filter_backward));
  library.impl("family", TORCH_BOX(&family));
}

}  // namespace

STABLE_TORCH_LIBRARY(daconv, library) {
  library.def(
      "similarity(Tensor depth, Tensor? alpha_tensor, float alpha, float? missing, int[] window, "
      "int divisor) -> Tensor");
  library.def(
      "similarity_backward(Tensor grad_taps, Tensor taps, Tensor depth, Tensor? alpha_tensor, "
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
      "bool channels_last, bool allow_tf32, bool want_taps) -> (Tensor, Tensor)");
  library.def(
      "depth_filter_backward(Tensor grad_output, Tensor input, Tensor weight, Tensor depth, "
      "Tensor? alpha_tensor, float alpha, float? missing, int[] window, int divisor, int groups, "
      "bool allow_tf32, bool want_bias) -> (Tensor, Tensor)");
  library.def(
      "family(Tensor input, Tensor? weight, int[] window, int groups, bool allow_tf32) -> str");
}

STABLE_TORCH_LIBRARY_IMPL(daconv, CPU, library) { implement(library); }

#ifdef DACONV_WITH_CUDA
STABLE_TORCH_LIBRARY_IMPL(daconv, CUDA, library) { implement(library); }
#endif

}  // namespace daconv
