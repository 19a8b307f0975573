#include "tensor.h"

#include <torch/csrc/stable/ops.h>

#include "require.h"

namespace daconv {

ScalarType scalar_type(DType dtype) {
  if (dtype == DType::kFloat64) return ScalarType::Double;
  if (dtype == DType::kFloat32) return ScalarType::Float;
  return dtype == DType::kBFloat16 ? ScalarType::BFloat16 : ScalarType::Half;
}

Tensor allocate(const Sizes& sizes, ScalarType type, const torch::stable::Device& device,
                bool channels_last) {
  using torch::headeronly::MemoryFormat;
  const auto format = channels_last ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous;
  try {
    return torch::stable::empty(sizes, type, std::nullopt, device, std::nullopt, format);
  } catch (const std::runtime_error&) {
    // The stable ABI reports only that the call failed.
    throw std::runtime_error(join(device.is_cuda() ? "CUDA " : "",
                                  "out of memory: daconv could not allocate a ", type,
                                  " tensor of shape ", sizes));
  }
}

Tensor dense(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

View view_of(const Tensor& tensor) {
  const auto strides = tensor.strides();
  return {tensor.data_ptr(), strides[0], strides[1], strides[2], strides[3]};
}

}  // namespace daconv
