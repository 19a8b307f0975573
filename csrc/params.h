// The plain structs that pass between the operators and the back ends. No torch, no CUDA.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define DACONV_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define DACONV_HOST_DEVICE inline
#endif

namespace daconv {

template <typename Int>
DACONV_HOST_DEVICE constexpr Int ceil_div(Int value, Int divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename Int>
DACONV_HOST_DEVICE constexpr Int round_up(Int value, Int multiple) {
  return ceil_div(value, multiple) * multiple;
}

enum class DType : std::uint8_t { kFloat64, kFloat32, kBFloat16, kFloat16 };

constexpr int element_bytes(DType dtype) {
  if (dtype == DType::kFloat64) return 8;
  return dtype == DType::kFloat32 ? 4 : 2;
}

constexpr int kVectorBytes = 16;  // the widest load or store of a GPU thread

// How the window slides along one image axis.
struct Axis {
  int in, out;
  int kernel, stride, dilation;
  int pad_before, pad_after;

  // Input coordinates, which may lie outside the image.
  DACONV_HOST_DEVICE int tap(int position, int index) const {
    return position * stride - pad_before + index * dilation;
  }
  DACONV_HOST_DEVICE int centre(int position) const {
    return tap(position, 0) + dilation * (kernel - 1) / 2;
  }
  DACONV_HOST_DEVICE bool inside(int coordinate) const {
    return static_cast<unsigned>(coordinate) < static_cast<unsigned>(in);
  }
};

// The checks keep every pixel count within kMaxCount. Element offsets need 64 bits.
struct Geometry {
  int batch;
  Axis y, x;

  DACONV_HOST_DEVICE int taps() const { return y.kernel * x.kernel; }
  DACONV_HOST_DEVICE int in_area() const { return y.in * x.in; }
  DACONV_HOST_DEVICE int out_area() const { return y.out * x.out; }
  DACONV_HOST_DEVICE int in_pixels() const { return batch * in_area(); }
  DACONV_HOST_DEVICE int out_pixels() const { return batch * out_area(); }
};

// Limit on pixels in a padded batch, and on weights. Half of int's range leaves room for tiles
// that overhang.
constexpr int64_t kMaxCount = int64_t{1} << 30;

// A 4-D tensor with any strides, in elements. A weight's `n` is its output channel.
// `data` is null for a tensor that is absent or not asked for.
struct View {
  void* data;
  int64_t n, c, y, x;

  DACONV_HOST_DEVICE int64_t offset(int sample, int channel, int row, int column) const {
    return sample * n + channel * c + row * y + column * x;
  }
  template <typename T>
  DACONV_HOST_DEVICE T* at(int sample, int channel, int row, int column) const {
    return static_cast<T*>(data) + offset(sample, channel, row, column);
  }
};

// Which taps a pooling table is normalised over. The others get weight 0.
enum class Divisor : std::uint8_t { kNone, kImageAndPadding, kImageOnly };

// Every array is contiguous and of `dtype`, which is float32 or float64.
struct SimilarityArgs {
  Geometry geometry;
  DType dtype;
  const void* depth;         // (batch, in rows, in columns)
  const void* alpha_tensor;  // one element on the device; replaces `alpha` unless null
  double alpha;
  double missing;  // NaN when no value marks a hole
  Divisor divisor;
  void* taps;  // (batch, taps, out rows, out columns)
};

struct SimilarityGradArgs {
  SimilarityArgs forward;  // `taps` holds the forward result, or is null if there is no divisor
  const void* grad_taps;
  void* grad_depth;  // shaped as depth, or null
  void* grad_alpha;  // one element, or null
};

struct ConvShape {
  Geometry geometry;
  int in_channels, out_channels, groups;
  DType dtype;
  bool allow_tf32;
  bool weightless;  // pooling or a per-pixel filter: depthwise, with a filter of ones

  // Only without a weight may these have other values.
  int table_groups = 1;       // of adjacent channels, each with a table of its own
  int upsample = 1;           // each window has this many output pixels down, and across
  bool narrow_table = false;  // the table has the input's 16-bit type

  DACONV_HOST_DEVICE int group_inputs() const { return in_channels / groups; }
  DACONV_HOST_DEVICE int group_outputs() const { return out_channels / groups; }
  DACONV_HOST_DEVICE int table_channels() const { return in_channels / table_groups; }
};

// In elements. Without a weight they may be anything, except that a step of `upsample` rows has
// to fit an int.
struct TableStrides {
  int64_t n, group, tap, y, x;
};

inline TableStrides contiguous_table(const Geometry& g) {
  return {int64_t{g.taps()} * g.out_area(), 0, g.out_area(), g.x.out, 1};
}

// Where a convolution gets its tap weights: from a table, from depth (see Backend::reads_depth), or
// with both, from a table that the back end has yet to fill from depth.
struct TapWeights {
  const void* table;
  const SimilarityArgs* similarity;
  TableStrides strides;  // those of the table's gradient too

  [[nodiscard]] bool is_pending() const { return table && similarity; }
};

// Unless the shape says otherwise, tap tables are contiguous, in float64 for float64 input and in
// float32 for any other. Results are dense, in NCHW or channels-last order (grad_weight in any
// order), and arrive uninitialised. The batch is not empty.
struct ConvArgs {
  ConvShape shape;
  View input, weight;
  TapWeights taps;
  const void* bias;  // contiguous, or null
  View output;
};

struct ConvGradArgs {
  ConvShape shape;
  View input, weight;
  TapWeights taps;
  View grad_output;
  View grad_input, grad_weight;
  void* grad_taps;
  void* grad_bias;
  const void* input_bias = nullptr;  // added to grad_input, for a transposed convolution
};

}  // namespace daconv
