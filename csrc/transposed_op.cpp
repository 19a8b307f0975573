// The transposed convolution. To the back ends it is a convolution's input gradient, with a bias.
#include <torch/csrc/stable/library.h>

#include "checks.h"
#include "on_device.h"
#include "require.h"

namespace daconv {
namespace {

// The input of the convolution whose output has `sizes`.
Sizes transposed_sizes(const Sizes& sizes, const Tensor& weight, const Sizes& window,
                       const Sizes& output_padding, int64_t groups) {
  require(sizes.size() == 4 && weight.dim() == 4,
          "input and weight must have four axes, not shapes ", sizes, " and ",
          weight.sizes().vec());
  require(window.size() == kWindowFields && output_padding.size() == 2, "window ", window,
          " or output_padding ", output_padding, " has the wrong length");
  for (const Sizes& numbers : {sizes, window, output_padding, Sizes{weight.size(1), groups}}) {
    for (const int64_t number : numbers) {
      require(number >= 0 && number <= kMaxCount, number, " in ", numbers,
              " is negative or over the limit of ", kMaxCount);
    }
  }
  const auto size = [&](size_t axis) {
    const int64_t span = (window[axis] - 1) * window[4 + axis] + 1;
    return (sizes[2 + axis] - 1) * window[2 + axis] + span - window[6 + axis] - window[8 + axis] +
           output_padding[axis];
  };
  require(size(0) > 0 && size(1) > 0, "window ", window, " leaves no output for input ", sizes);
  return {sizes[0], weight.size(1) * groups, size(0), size(1)};
}

// `output_padding` has to be less than the stride.
Tensor conv_transpose(const Tensor& input, const Tensor& taps, const Tensor& weight,
                      const OptionalTensor& bias, const Sizes& window, int64_t groups,
                      bool channels_last, bool allow_tf32, const Sizes& output_padding) {
  const Sizes sizes = transposed_sizes(input.sizes().vec(), weight, window, output_padding, groups);
  const ConvShape shape = checked_conv(sizes, input, weight, window, groups, allow_tf32);
  const ScalarType type = input.scalar_type();
  check_tensor("input", input, output_sizes(shape), type, input);
  check_tensor("taps", taps, table_sizes(shape.geometry), table_type(shape.dtype), input);
  if (bias) check_tensor("bias", *bias, {shape.in_channels}, type, input);

  const OnDevice backend(input);
  if (backend.may_leave_range(shape)) {
    return narrowed(conv_transpose(widened("input", input), taps, widened("weight", weight),
                                   widened("bias", bias), window, groups, channels_last, true,
                                   output_padding));
  }
  const Tensor table = dense(taps);
  const Tensor dense_bias = bias ? dense(*bias) : input;
  Tensor output = allocate(sizes, type, input.device(), channels_last);
  if (shape.geometry.batch > 0) {
    const TapWeights weights{table.data_ptr(), nullptr, contiguous_table(shape.geometry)};
    backend->conv_backward({shape,
                            {},
                            view_of(weight),
                            weights,
                            view_of(input),
                            view_of(output),
                            {},
                            nullptr,
                            nullptr,
                            bias ? dense_bias.data_ptr() : nullptr});
  }
  return output;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("conv_transpose", TORCH_BOX(&conv_transpose));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(daconv, library) {
  library.def(
      "conv_transpose(Tensor input, Tensor taps, Tensor weight, Tensor? bias, int[] window, int "
      "groups, bool channels_last, bool allow_tf32, int[] output_padding) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(daconv, CPU, library) { implement(library); }

#ifdef DACONV_WITH_CUDA
STABLE_TORCH_LIBRARY_IMPL(daconv, CUDA, library) { implement(library); }
#endif

}  // namespace daconv
