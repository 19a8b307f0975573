// The depth bias's operators. See ops.cpp.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <limits>
#include <tuple>

#include "bias_rules.h"
#include "checks.h"
#include "on_device.h"
#include "require.h"

namespace daconv {
namespace {

// As bias_params.h asks.
bool has_even_pixels(const View& image, const Geometry& g) {
  return (g.y.out == 1 || g.x.out == 1 || image.y == g.x.out * image.x) &&
         std::max(image.c, g.x.out == 1 ? image.y : image.x) <= kMaxCount;
}

View depth_view(const Tensor& depth) {
  const Shape strides = depth.strides();
  return {depth.data_ptr(), strides[0], 0, strides[1], strides[2]};
}

// An image of one column has its pixels' stride in the other field.
View pixel_view(const Tensor& image, const Geometry& g) {
  View view = view_of(image);
  if (g.x.out == 1) view.x = view.y;
  return view;
}

// The checked arguments, and the copies that they point to.
struct CheckedBias {
  DepthBias bias{};
  Tensor image;
  OptionalTensor gain, dense_depth;

  CheckedBias(const char* name, const Tensor& given, const Tensor& depth, const Tensor& weight,
              const OptionalTensor& given_gain, std::optional<double> missing, const Sizes& window,
              bool allow_tf32)
      : image(given) {
    const auto sizes = depth.sizes(), image_sizes = image.sizes();
    require(sizes.size() == 3, "depth must have shape (N, H, W), not ", sizes);
    require(image_sizes.size() == 4 && image_sizes[1] > 0, name,
            " must have shape (N, C, H, W) with C > 0, not ", image_sizes);
    const Geometry g = bias.geometry = checked_geometry(sizes[0], sizes[1], sizes[2], window);
    const int64_t channels = image_sizes[1];
    const ScalarType type = image.scalar_type();
    bias.dtype = checked_dtype(name, image);
    bias.weight_dtype = weight.scalar_type() == type ? bias.dtype : DType::kFloat32;
    const ScalarType weight_type = weight.scalar_type() == type ? type : table_type(bias.dtype);
    check_tensor(name, image, {g.batch, channels, g.y.out, g.x.out}, type, image);
    check_tensor("depth", depth, {g.batch, g.y.in, g.x.in}, table_type(bias.dtype), image);
    check_tensor("weight", weight, {channels, kFeatures, g.y.kernel, g.x.kernel}, weight_type,
                 image);
    check_count("the weight", {channels, kFeatures, g.taps()});
    if (given_gain) {
      check_tensor("gain", *given_gain, {channels}, weight_type, image);
      bias.gain = gain.emplace(dense(*given_gain)).data_ptr();
    }
    bias.channels = static_cast<int>(channels);
    bias.allow_tf32 = permits_tf32(allow_tf32);
    bias.depth = depth_view(depth);
    if (bias.depth.offset(0, 0, g.y.in - 1, g.x.in - 1) > kMaxCount) {
      bias.depth = depth_view(dense_depth.emplace(dense(depth)));
    }
    bias.missing = missing.value_or(std::numeric_limits<double>::quiet_NaN());
    bias.weight = view_of(weight);
    if (!has_even_pixels(view_of(image), g)) image = torch::stable::contiguous(image);
  }

  [[nodiscard]] View image_view() const { return pixel_view(image, bias.geometry); }

  void add_into(const Tensor& output) const {
    if (bias.geometry.batch == 0) return;
    OnDevice(output)->depth_bias({bias, image_view(), pixel_view(output, bias.geometry)});
  }
};

Tensor forward(const Tensor& input, const Tensor& depth, const Tensor& weight,
               const OptionalTensor& gain, std::optional<double> missing, const Sizes& window,
               bool channels_last, bool allow_tf32) {
  const CheckedBias checked("input", input, depth, weight, gain, missing, window, allow_tf32);
  Tensor output = allocate(input.sizes().vec(), input.scalar_type(), input.device(), channels_last);
  checked.add_into(output);
  return output;
}

Tensor add_in_place(Tensor input, const Tensor& depth, const Tensor& weight,
                    const OptionalTensor& gain, std::optional<double> missing, const Sizes& window,
                    bool channels_last, bool allow_tf32) {
  if (!is_dense_image(input)) {
    return torch::stable::copy_(
        input, forward(input, depth, weight, gain, missing, window, channels_last, allow_tf32));
  }
  CheckedBias("input", input, depth, weight, gain, missing, window, allow_tf32).add_into(input);
  return input;
}

// The gradients of the weight, and of the table of log(tap) - log(centre).
std::tuple<Tensor, Tensor> backward(const Tensor& grad_output, const Tensor& depth,
                                    const Tensor& weight, const OptionalTensor& gain,
                                    std::optional<double> missing, const Sizes& window,
                                    bool /*channels_last*/, bool allow_tf32, bool want_weight,
                                    bool want_steps) {
  const CheckedBias checked("grad_output", grad_output, depth, weight, gain, missing, window,
                            allow_tf32);
  const Geometry& g = checked.bias.geometry;
  Tensor grad_weight = want_weight ? torch::stable::empty_like(weight)
                                   : allocate({0}, weight.scalar_type(), weight.device());
  const Tensor grad_steps = allocate_if(want_steps, table_sizes(g), depth.scalar_type(), depth);
  if (g.batch > 0) {
    OnDevice(depth)->depth_bias_backward({checked.bias, checked.image_view(),
                                          view_if(want_weight, grad_weight),
                                          data_if(want_steps, grad_steps)});
  } else {
    torch::stable::zero_(grad_weight);
  }
  return {grad_weight, grad_steps};
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("depth_bias_forward", TORCH_BOX(&forward));
  library.impl("depth_bias_add_", TORCH_BOX(&add_in_place));
  library.impl("depth_bias_backward", TORCH_BOX(&backward));
}

}  // namespace

#define DACONV_BIAS_ARGUMENTS                                                                     \
  "Tensor depth, Tensor weight, Tensor? gain, float? missing, int[] window, bool channels_last, " \
  "bool allow_tf32"

STABLE_TORCH_LIBRARY_FRAGMENT(daconv, library) {
  library.def("depth_bias_forward(Tensor input, " DACONV_BIAS_ARGUMENTS ") -> Tensor");
  library.def("depth_bias_add_(Tensor(a!) input, " DACONV_BIAS_ARGUMENTS ") -> Tensor(a!)");
  library.def("depth_bias_backward(Tensor grad_output, " DACONV_BIAS_ARGUMENTS
              ", bool want_weight, bool want_steps) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(daconv, CPU, library) { implement(library); }

#ifdef DACONV_WITH_CUDA
STABLE_TORCH_LIBRARY_IMPL(daconv, CUDA, library) { implement(library); }
#endif

}  // namespace daconv
