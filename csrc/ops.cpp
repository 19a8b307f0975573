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

Tensor similarity(const Tensor& depth, const OptionalTensor& alpha_tensor, double alpha,
                  std::optional<double> missing, const Sizes& window, int64_t divisor) {
  SimilarityArgs args = checked_similarity(depth, alpha_tensor, alpha, missing, window);
  require(divisor >= 0 && divisor <= static_cast<int64_t>(Divisor::kImageOnly),
          "divisor must be 0, 1 or 2, not ", divisor);
  const OnDevice backend(depth);
  const Tensor dense_depth = dense(depth);
  Tensor taps = allocate(table_sizes(args.geometry), depth.scalar_type(), depth.device());
  args.depth = dense_depth.data_ptr();
  args.divisor = static_cast<Divisor>(divisor);
  args.taps = taps.data_ptr();
  if (args.geometry.batch > 0) backend->similarity(args);
  return taps;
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

Tensor conv_forward(const Tensor& input, const Tensor& taps, const OptionalTensor& weight,
                    const OptionalTensor& bias, const Sizes& window, int64_t groups,
                    bool channels_last, bool allow_tf32) {
  const ConvShape shape = checked_conv(input, weight, window, groups, allow_tf32);
  check_tensor("taps", taps, table_sizes(shape.geometry), table_type(shape.dtype), input);
  if (bias) check_tensor("bias", *bias, {shape.out_channels}, input.scalar_type(), input);

  const OnDevice backend(input);
  const Tensor dense_taps = dense(taps);
  const Tensor dense_bias = bias ? dense(*bias) : Tensor();
  Tensor output = allocate(output_sizes(shape), input.scalar_type(), input.device(), channels_last);
  if (shape.geometry.batch > 0) {
    backend->conv_forward({shape, view_of(input), weight ? view_of(*weight) : View{},
                           dense_taps.data_ptr(), data_if(bias.has_value(), dense_bias),
                           view_of(output)});
  }
  return output;
}

std::tuple<Tensor, Tensor, Tensor, Tensor> conv_backward(
    const Tensor& grad_output, const Tensor& input, const Tensor& taps,
    const OptionalTensor& weight, const Sizes& window, int64_t groups, bool channels_last,
    bool allow_tf32, bool want_input, bool want_taps, bool want_weight, bool want_bias) {
  const ConvShape shape = checked_conv(input, weight, window, groups, allow_tf32);
  const ScalarType type = input.scalar_type();
  const Sizes table = table_sizes(shape.geometry);
  check_tensor("taps", taps, table, table_type(shape.dtype), input);
  check_tensor("grad_output", grad_output, output_sizes(shape), type, input);
  require(weight || !want_weight, "want_weight is set, but weight is None");

  const OnDevice backend(input);
  const Tensor dense_taps = dense(taps);
  const Tensor grad_input =
      allocate_if(want_input, input.sizes().vec(), type, input, channels_last);
  const Tensor grad_taps = allocate_if(want_taps, table, taps.scalar_type(), input);
  Tensor grad_weight = weight && want_weight ? torch::stable::empty_like(*weight)
                                             : allocate({0}, type, input.device());
  Tensor grad_bias = allocate_if(want_bias, {shape.out_channels}, type, input);
  if (shape.geometry.batch == 0) {
    torch::stable::zero_(grad_weight);
    torch::stable::zero_(grad_bias);
  } else {
    backend->conv_backward({shape, view_of(input), weight ? view_of(*weight) : View{},
                            dense_taps.data_ptr(), view_of(grad_output),
                            view_if(want_input, grad_input), view_if(want_weight, grad_weight),
                            data_if(want_taps, grad_taps), data_if(want_bias, grad_bias)});
  }
  return {grad_input, grad_taps, grad_weight, grad_bias};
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
      "family(Tensor input, Tensor? weight, int[] window, int groups, bool allow_tf32) -> str");
}

STABLE_TORCH_LIBRARY_IMPL(daconv, CPU, library) { implement(library); }

#ifdef DACONV_WITH_CUDA
STABLE_TORCH_LIBRARY_IMPL(daconv, CUDA, library) { implement(library); }
#endif

}  // namespace daconv
