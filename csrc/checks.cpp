#include "checks.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <string_view>

#include "require.h"

namespace daconv {
namespace {

// `axis` is 0 for rows and 1 for columns.
Axis checked_axis(int64_t size, const Sizes& window, size_t axis) {
  const int64_t kernel = window[axis];
  const int64_t stride = window[2 + axis];
  const int64_t dilation = window[4 + axis];
  const int64_t before = window[6 + axis];
  const int64_t after = window[8 + axis];
  require(std::min({kernel, stride, dilation}) > 0 && std::min(before, after) >= 0,
          "kernel size, stride and dilation must be positive and padding not negative, in window ",
          window);
  require(std::max({size, kernel, stride, dilation, before, after}) <= kMaxCount, "image size ",
          size, " or window ", window, " is over the limit of ", kMaxCount);

  const bool ceil_mode = window.back() != 0;
  const int64_t reach = dilation * (kernel - 1) + 1;
  const int64_t slack = size + before + after - reach + (ceil_mode ? stride - 1 : 0);
  require(slack >= 0, "the kernel spans ", reach, " pixels, but the padded image has only ",
          size + before + after);
  require(size + before + after <= kMaxCount, "the padded image size ", size + before + after,
          " is over the limit of ", kMaxCount);
  int64_t out = slack / stride + 1;
  if (ceil_mode && (out - 1) * stride >= size + before) --out;
  require(out > 0, "window ", window, " leaves no output on an image of size ", size);
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  return {narrow(size),     narrow(out),    narrow(kernel), narrow(stride),
          narrow(dilation), narrow(before), narrow(after)};
}

int64_t padded(const Axis& axis) { return int64_t{axis.in} + axis.pad_before + axis.pad_after; }

}  // namespace

DType checked_dtype(const char* name, const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  for (const DType dtype : {DType::kFloat64, DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    if (scalar_type(dtype) == type) return dtype;
  }
  throw std::invalid_argument(
      join("daconv: ", name, " must be float64, float32, bfloat16 or float16, not ", type));
}

void check_count(const char* what, Shape factors) {
  double count = 1;
  for (const int64_t factor : factors) count *= static_cast<double>(std::max<int64_t>(factor, 1));
  require(count <= static_cast<double>(kMaxCount), what, " ", factors, " is over the limit of ",
          kMaxCount, " in all");
}

bool permits_tf32(bool allow_tf32) {
  // NVIDIA's libraries obey this, whatever PyTorch asks of them.
  const char* const setting = allow_tf32 ? std::getenv("NVIDIA_TF32_OVERRIDE") : nullptr;
  return allow_tf32 && (setting == nullptr || std::string_view(setting) != "0");
}

Geometry checked_geometry(int64_t batch, int64_t height, int64_t width, const Sizes& window) {
  require(window.size() == kWindowFields, "window must have ", kWindowFields, " fields, not ",
          window);
  require(batch == 0 || (height > 0 && width > 0), "the image is empty: ", height, " x ", width);
  const Axis y = checked_axis(height, window, 0);
  const Axis x = checked_axis(width, window, 1);
  check_count("batch x padded height x padded width", {batch, padded(y), padded(x)});
  check_count("kernel size", {y.kernel, x.kernel});
  return {static_cast<int>(batch), y, x};
}

SimilarityArgs checked_similarity(const Tensor& depth, const OptionalTensor& alpha_tensor,
                                  double alpha, std::optional<double> missing,
                                  const Sizes& window) {
  const Shape sizes = depth.sizes();
  require(sizes.size() == 3, "depth must have shape (N, H, W), not ", sizes);
  const DType dtype = checked_dtype("depth", depth);
  require(element_bytes(dtype) >= 4, "depth must be float32 or float64, not ", depth.scalar_type());
  require(std::isfinite(alpha) && alpha >= 0, "alpha must be finite and at least 0, not ", alpha);
  if (alpha_tensor) check_tensor("alpha", *alpha_tensor, {}, depth.scalar_type(), depth);

  SimilarityArgs args{};
  args.geometry = checked_geometry(sizes[0], sizes[1], sizes[2], window);
  args.dtype = dtype;
  args.alpha_tensor = alpha_tensor ? alpha_tensor->data_ptr() : nullptr;
  // Rounded to infinity, alpha would turn the centre's exp(-alpha * 0) into NaN.
  args.alpha =
      dtype == DType::kFloat32 ? std::min<double>(alpha, std::numeric_limits<float>::max()) : alpha;
  args.missing = missing.value_or(std::numeric_limits<double>::quiet_NaN());
  return args;
}

ConvShape checked_conv(const Tensor& input, const OptionalTensor& weight, const Sizes& window,
                       int64_t groups, bool allow_tf32) {
  return checked_conv(input.sizes(), input, weight, window, groups, allow_tf32);
}

ConvShape checked_conv(Shape sizes, const Tensor& input, const OptionalTensor& weight,
                       const Sizes& window, int64_t groups, bool allow_tf32) {
  require(sizes.size() == 4 && sizes[1] > 0, "input must have shape (N, C, H, W) with C > 0, not ",
          sizes);
  const DType dtype = checked_dtype("input", input);
  const Geometry geometry = checked_geometry(sizes[0], sizes[2], sizes[3], window);
  const int64_t in_channels = sizes[1];
  int64_t out_channels = in_channels;
  if (weight) {
    out_channels = weight->dim() > 0 ? weight->size(0) : 0;
    require(
        groups > 0 && out_channels > 0 && in_channels % groups == 0 && out_channels % groups == 0,
        "groups = ", groups, " must divide the ", in_channels, " input and ", out_channels,
        " output channels");
    check_tensor("weight", *weight,
                 {out_channels, in_channels / groups, geometry.y.kernel, geometry.x.kernel},
                 input.scalar_type(), input);
  } else {
    require(groups == in_channels, "without a weight, groups must equal the ", in_channels,
            " channels, not ", groups);
  }
  check_count("the filter", {out_channels, in_channels / groups, geometry.taps()});
  return {geometry,
          static_cast<int>(in_channels),
          static_cast<int>(out_channels),
          static_cast<int>(groups),
          dtype,
          permits_tf32(allow_tf32),
          !weight};
}

ConvShape checked_local(const Tensor& input, ScalarType type_of_table, const Sizes& window,
                        int64_t groups, int64_t upsample) {
  ConvShape shape =
      checked_conv(input, std::nullopt, window, input.dim() == 4 ? input.size(1) : 0, false);
  const Geometry& g = shape.geometry;
  require(groups > 0 && shape.in_channels % groups == 0, "groups = ", groups, " must divide the ",
          shape.in_channels, " channels");
  require(upsample == 1 ||
              (upsample > 1 && std::max({g.y.stride, g.x.stride, g.y.dilation, g.x.dilation}) == 1),
          "upsample = ", upsample,
          " must be positive, and cannot be combined with a stride or dilation");
  check_count("batch x upsampled height x upsampled width",
              {g.batch, g.y.out, upsample, g.x.out, upsample});
  require(type_of_table == input.scalar_type() || type_of_table == table_type(shape.dtype),
          "filters must be ", input.scalar_type(), " or ", table_type(shape.dtype), ", not ",
          type_of_table);
  shape.table_groups = static_cast<int>(groups);
  shape.upsample = static_cast<int>(upsample);
  shape.narrow_table = type_of_table != table_type(shape.dtype);
  return shape;
}

void check_tensor(const char* name, const Tensor& tensor, Shape sizes, ScalarType type,
                  const Tensor& anchor) {
  const Shape actual = tensor.sizes();
  require(actual.equals(sizes), name, " must have shape ", sizes, ", not ", actual);
  require(tensor.scalar_type() == type, name, " must be ", type, ", not ", tensor.scalar_type());
  require(tensor.device() == anchor.device(), name,
          " must be on the same device as the other tensors");
}

}  // namespace daconv
