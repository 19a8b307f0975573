// The operators of per-pixel filters. <values, local_filter(input, filters)> is linear in all
// three, and each operator is its gradient in one. To the back ends they are a convolution with no
// weight.
#include <torch/csrc/stable/library.h>

#include <limits>
#include <string>

#include "checks.h"
#include "on_device.h"
#include "require.h"

namespace daconv {
namespace {

Sizes filter_sizes(const ConvShape& shape) {
  const Sizes output = output_sizes(shape);
  return {output[0], shape.table_groups, shape.geometry.taps(), output[2], output[3]};
}

TableStrides strides_of(const Tensor& table) {
  const auto stride = [&](int64_t axis) { return table.size(axis) > 1 ? table.stride(axis) : 0; };
  return {stride(0), stride(1), stride(2), stride(3), stride(4)};
}

// Checked filters, which are read where they lie.
struct Filters {
  ConvShape shape;
  Tensor table;

  Filters(const Tensor& input, const Tensor& filters, const Sizes& window, int64_t upsample)
      : shape(checked_local(input, filters.scalar_type(), window,
                            filters.dim() == 5 ? filters.size(1) : 1, upsample)),
        table(filters) {
    check_tensor("filters", filters, filter_sizes(shape), filters.scalar_type(), input);
    if (strides_of(filters).y > std::numeric_limits<int>::max() / upsample) table = dense(filters);
  }

  [[nodiscard]] TapWeights weights() const {
    return {table.data_ptr(), nullptr, strides_of(table)};
  }
};

Tensor local_filter(const Tensor& input, const Tensor& filters, const Sizes& window,
                    int64_t upsample, bool channels_last) {
  const Filters checked(input, filters, window, upsample);
  const ConvShape& shape = checked.shape;
  const OnDevice backend(input);
  Tensor output = allocate(output_sizes(shape), input.scalar_type(), input.device(), channels_last);
  if (shape.geometry.batch > 0) {
    backend->conv_forward({shape, view_of(input), {}, checked.weights(), nullptr, view_of(output)});
  }
  return output;
}

// The result has the shape of `like`, whose values are not read.
Tensor local_spread(const Tensor& values, const Tensor& filters, const Tensor& like,
                    const Sizes& window, int64_t upsample, bool channels_last) {
  const Filters checked(like, filters, window, upsample);
  const ConvShape& shape = checked.shape;
  check_tensor("values", values, output_sizes(shape), like.scalar_type(), like);
  const OnDevice backend(like);
  Tensor result = allocate(like.sizes().vec(), like.scalar_type(), like.device(), channels_last);
  if (shape.geometry.batch > 0) {
    backend->conv_backward(
        {shape, {}, {}, checked.weights(), view_of(values), view_of(result), {}, nullptr, nullptr});
  }
  return result;
}

// `wide` gives the result in the type of the sums.
Tensor local_dot(const Tensor& query, const Tensor& key, const Sizes& window, int64_t upsample,
                 int64_t groups, bool wide) {
  const bool widens = wide && key.scalar_type() != ScalarType::Double;
  const ScalarType type = widens ? ScalarType::Float : key.scalar_type();
  const ConvShape shape = checked_local(key, type, window, groups, upsample);
  check_tensor("query", query, output_sizes(shape), key.scalar_type(), key);
  const OnDevice backend(key);
  Tensor dots = allocate(filter_sizes(shape), type, key.device());
  if (shape.geometry.batch > 0) {
    const TapWeights layout{nullptr, nullptr, strides_of(dots)};
    backend->conv_backward(
        {shape, view_of(key), {}, layout, view_of(query), {}, {}, dots.data_ptr(), nullptr});
  }
  return dots;
}

std::string local_family(const Tensor& input, const Tensor& filters, const Sizes& window,
                         int64_t upsample) {
  return OnDevice(input)->family(Filters(input, filters, window, upsample).shape);
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("local_filter", TORCH_BOX(&local_filter));
  library.impl("local_spread", TORCH_BOX(&local_spread));
  library.impl("local_dot", TORCH_BOX(&local_dot));
  library.impl("local_family", TORCH_BOX(&local_family));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(daconv, library) {
  library.def(
      "local_filter(Tensor input, Tensor filters, int[] window, int upsample, bool channels_last) "
      "-> Tensor");
  library.def(
      "local_spread(Tensor values, Tensor filters, Tensor like, int[] window, int upsample, bool "
      "channels_last) -> Tensor");
  library.def(
      "local_dot(Tensor query, Tensor key, int[] window, int upsample, int groups, bool wide) -> "
      "Tensor");
  library.def("local_family(Tensor input, Tensor filters, int[] window, int upsample) -> str");
}

STABLE_TORCH_LIBRARY_IMPL(daconv, CPU, library) { implement(library); }

#ifdef DACONV_WITH_CUDA
STABLE_TORCH_LIBRARY_IMPL(daconv, CUDA, library) { implement(library); }
#endif

}  // namespace daconv
