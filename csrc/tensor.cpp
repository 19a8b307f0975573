#include "tensor.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "require.h"
#include "scratch_memory.h"

namespace daconv {
namespace {

std::atomic<bool> is_poisoning{false};

}  // namespace

bool poison_host_memory(bool enabled) { return is_poisoning.exchange(enabled); }

ScalarType scalar_type(DType dtype) {
  if (dtype == DType::kFloat64) return ScalarType::Double;
  if (dtype == DType::kFloat32) return ScalarType::Float;
  return dtype == DType::kBFloat16 ? ScalarType::BFloat16 : ScalarType::Half;
}

Tensor allocate(const Sizes& sizes, ScalarType type, const torch::stable::Device& device,
                bool channels_last) {
  Sizes strides(sizes.size());
  int64_t stride = 1;
  const auto lay_out = [&](size_t axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(sizes[axis], 1);
  };
  if (channels_last) lay_out(1);
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (!channels_last || axis != 1) lay_out(axis);
  }

  // torch::stable::empty looks its operator up by name, which takes microseconds.
  using torch::stable::detail::from;
  using torch::stable::detail::to;
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(static_cast<int64_t>(sizes.size()), sizes.data(), strides.data(),
                               to<int32_t>(from(type)), to<int32_t>(from(device.type())),
                               device.index(), &handle) != AOTI_TORCH_SUCCESS) {
    // The stable ABI reports only that the call failed.
    throw std::runtime_error(join(device.is_cuda() ? "CUDA " : "",
                                  "out of memory: daconv could not allocate a ", type,
                                  " tensor of shape ", sizes));
  }
  Tensor tensor(handle);
  if (is_poisoning && device.is_cpu() && tensor.numel() > 0) {
    constexpr int kNanInEveryType = 0xff;
    std::memset(tensor.data_ptr(), kNanInEveryType, tensor.numel() * tensor.element_size());
  }
  return tensor;
}

std::shared_ptr<void> allocate_bytes(int64_t bytes, int gpu) {
  using torch::headeronly::DeviceType;
  const torch::stable::Device device(gpu == kOnHost ? DeviceType::CPU : DeviceType::CUDA, gpu);
  const auto tensor = std::make_shared<Tensor>(allocate({bytes}, ScalarType::Byte, device));
  return {tensor, tensor->data_ptr()};
}

Tensor dense(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

bool is_dense_image(const Tensor& tensor) {
  if (tensor.is_contiguous()) return true;
  if (tensor.dim() != 4) return false;
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  int64_t stride = 1;
  for (const size_t axis : {1, 3, 2, 0}) {
    if (sizes[axis] > 1 && strides[axis] != stride) return false;
    stride *= sizes[axis];
  }
  return true;
}

Tensor widened(const char* name, const Tensor& tensor) {
  require(tensor.scalar_type() == ScalarType::Half, name, " must be ", ScalarType::Half, ", not ",
          tensor.scalar_type());
  return torch::stable::to(tensor, ScalarType::Float);
}

OptionalTensor widened(const char* name, const OptionalTensor& tensor) {
  return tensor ? OptionalTensor(widened(name, *tensor)) : std::nullopt;
}

Tensor narrowed(const Tensor& tensor) { return torch::stable::to(tensor, ScalarType::Half); }

View view_of(const Tensor& tensor) {
  const auto strides = tensor.strides();
  return {tensor.data_ptr(), strides[0], strides[1], strides[2], strides[3]};
}

}  // namespace daconv
