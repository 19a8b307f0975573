#include "cuda/dense/tensor_map.h"

#include <cuda.h>

#include <array>
#include <cstring>

#include "cuda/dense/tiles.h"
#include "require.h"

namespace daconv {
namespace {

// Looked up rather than linked, so that daconv imports on a machine without a driver.
template <typename Function>
Function* driver_function(const char* name) {
  constexpr unsigned kSinceVersion = 12000;
  void* function = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion(name, &function, kSinceVersion, cudaEnableDefault));
  if (!function) throw std::runtime_error(join("daconv: CUDA error: the driver lacks ", name));
  return reinterpret_cast<Function*>(function);
}

template <size_t kRank>
using Extents = std::array<cuuint64_t, kRank>;

// `strides` are in bytes, from the second axis on. `box` are the arguments that differ between the
// kinds of map.
template <size_t kRank, typename Encode, typename... Box>
TensorMap encode_map(Encode* encode, const void* data, DType dtype, const Extents<kRank>& extents,
                     const Extents<kRank - 1>& strides, Box... box) {
  const auto type =
      element_bytes(dtype) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  CUtensorMap map;
  const CUresult status =
      encode(&map, type, kRank, const_cast<void*>(data), extents.data(), strides.data(), box...,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error(join("daconv: CUDA error ", status, " in describing a tensor"));
  }
  TensorMap result{};
  static_assert(sizeof(result) == sizeof(map));
  std::memcpy(&result, &map, sizeof(map));
  return result;
}

template <size_t kRank>
TensorMap encode_boxes(const void* data, DType dtype, const Extents<kRank>& extents,
                       const Extents<kRank - 1>& strides,
                       const std::array<cuuint32_t, kRank>& box) {
  static auto* const kEncode =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  std::array<cuuint32_t, kRank> steps{};
  steps.fill(1);
  return encode_map<kRank>(kEncode, data, dtype, extents, strides, box.data(), steps.data());
}

cuuint32_t row_channels(DType dtype) { return row_bytes(Family::kSm90) / element_bytes(dtype); }

cuuint64_t wide(int value) { return static_cast<cuuint64_t>(value); }

}  // namespace

TensorMap map_pixels(const Pixels& pixels, DType dtype, int count, int rows) {
  return encode_boxes<2>(pixels.data, dtype, {wide(pixels.channels), wide(count)},
                         {wide(pixels.pitch)},
                         {row_channels(dtype), static_cast<cuuint32_t>(rows)});
}

TensorMap map_filter(const void* weight, int outputs, int inner, int columns) {
  constexpr DType kType = DType::kFloat16;
  const cuuint64_t row = wide(inner) * element_bytes(kType);
  // Within a span, rows go by (pair in a lane's vector, lane of the quad, element of the pair).
  return encode_boxes<5>(
      weight, kType, {wide(inner), 2, 4, 4, wide(outputs / kSpanOutputs)},
      {row, 8 * row, 2 * row, kSpanOutputs * row},
      {row_channels(kType), 2, 4, 4, static_cast<cuuint32_t>(columns / kSpanOutputs)});
}

TensorMap map_walk(const Pixels& pixels, DType dtype, const Sweep& sweep, const Walk& walk) {
  static auto* const kEncode =
      driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  // The far corner counts from the image's last pixel.
  const std::array<int, 2> first = {walk.corner_x, walk.corner_y};
  const std::array<int, 2> last = {
      walk.corner_x + (walk.pitch - 1) * sweep.x.stride - (sweep.x.source_size - 1),
      walk.corner_y + (sweep.y.positions - 1) * sweep.y.stride - (sweep.y.source_size - 1)};
  const std::array<cuuint32_t, 4> steps = {1, static_cast<cuuint32_t>(sweep.x.stride),
                                           static_cast<cuuint32_t>(sweep.y.stride), 1};
  const cuuint64_t width = wide(sweep.x.source_size);
  const cuuint64_t height = wide(sweep.y.source_size);
  const cuuint64_t pitch = wide(pixels.pitch);
  return encode_map<4>(kEncode, pixels.data, dtype,
                       {wide(pixels.channels), width, height, wide(sweep.batch)},
                       {pitch, pitch * width, pitch * width * height}, first.data(), last.data(),
                       row_channels(dtype), static_cast<cuuint32_t>(walk.rows), steps.data());
}

}  // namespace daconv
