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

// `box` are the arguments that differ between the kinds of map.
template <size_t kRank, typename Encode, typename... Box>
TensorMap encode_map(Encode* encode, const Pixels& pixels, DType dtype,
                     const std::array<int, kRank>& sizes, Box... box) {
  std::array<cuuint64_t, kRank> extents{};
  std::array<cuuint64_t, kRank> strides{};
  for (size_t i = 0; i < kRank; ++i) {
    extents.at(i) = sizes.at(i);
    strides.at(i) = i == 0 ? pixels.pitch : strides.at(i - 1) * sizes.at(i);
  }
  const auto type =
      element_bytes(dtype) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  CUtensorMap map;
  const CUresult status =
      encode(&map, type, kRank, const_cast<char*>(pixels.data), extents.data(), strides.data(),
             box..., CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error(join("daconv: CUDA error ", status, " in describing a tensor"));
  }
  TensorMap result{};
  static_assert(sizeof(result) == sizeof(map));
  std::memcpy(&result, &map, sizeof(map));
  return result;
}

cuuint32_t row_channels(DType dtype) { return row_bytes(Family::kSm90) / element_bytes(dtype); }

}  // namespace

TensorMap map_pixels(const Pixels& pixels, DType dtype, int count, int rows) {
  static auto* const kEncode =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const std::array<cuuint32_t, 2> box = {row_channels(dtype), static_cast<cuuint32_t>(rows)};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  return encode_map<2>(kEncode, pixels, dtype, {pixels.channels, count}, box.data(), steps.data());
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
  return encode_map<4>(kEncode, pixels, dtype,
                       {pixels.channels, sweep.x.source_size, sweep.y.source_size, sweep.batch},
                       first.data(), last.data(), row_channels(dtype),
                       static_cast<cuuint32_t>(walk.rows), steps.data());
}

}  // namespace daconv
