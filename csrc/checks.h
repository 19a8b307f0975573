// Guards that keep a direct call of an operator from touching memory that is not its own.
#pragma once

#include "params.h"
#include "tensor.h"

namespace daconv {

DType checked_dtype(const char* name, const Tensor& tensor);

// The product of the factors must be within kMaxCount.
void check_count(const char* what, Shape factors);

bool permits_tf32(bool allow_tf32);

constexpr size_t kWindowFields = 11;

// `window` is (kernel h, w, stride h, w, dilation h, w, padding top, left, bottom, right, ceil).
Geometry checked_geometry(int64_t batch, int64_t height, int64_t width, const Sizes& window);

SimilarityArgs checked_similarity(const Tensor& depth, const OptionalTensor& alpha_tensor,
                                  double alpha, std::optional<double> missing, const Sizes& window);

ConvShape checked_conv(const Tensor& input, const OptionalTensor& weight, const Sizes& window,
                       int64_t groups, bool allow_tf32);

// For an input of `sizes`, with the type and device of `input`.
ConvShape checked_conv(Shape sizes, const Tensor& input, const OptionalTensor& weight,
                       const Sizes& window, int64_t groups, bool allow_tf32);

// A per-pixel filter, whose table is of the input's type or that of its sums.
ConvShape checked_local(const Tensor& input, ScalarType type_of_table, const Sizes& window,
                        int64_t groups, int64_t upsample);

// `tensor` must have this shape and type, and lie on the device of `anchor`.
void check_tensor(const char* name, const Tensor& tensor, Shape sizes, ScalarType type,
                  const Tensor& anchor);

inline Sizes table_sizes(const Geometry& g) { return {g.batch, g.taps(), g.y.out, g.x.out}; }

inline Sizes output_sizes(const ConvShape& shape) {
  const Geometry& g = shape.geometry;
  return {g.batch, shape.out_channels, int64_t{g.y.out} * shape.upsample,
          int64_t{g.x.out} * shape.upsample};
}

inline ScalarType table_type(DType dtype) {
  return dtype == DType::kFloat64 ? ScalarType::Double : ScalarType::Float;
}

}  // namespace daconv
