// The back end for a tensor, with its device made current.
#pragma once

#include <torch/csrc/stable/accelerator.h>

#include <optional>

#include "backend.h"
#include "tensor.h"

namespace daconv {

class OnDevice {
 public:
  explicit OnDevice([[maybe_unused]] const Tensor& tensor) {
#ifdef DACONV_WITH_CUDA
    if (tensor.is_cuda()) {
      guard_.emplace(tensor.get_device_index());
      backend_ = &cuda_backend();
    }
#endif
  }
  const Backend* operator->() const { return backend_; }

  // A caller's tap weights can carry the input out of float16's range, at either end. Such a call
  // runs in TF32, which has the same precision and the range of float32.
  [[nodiscard]] bool may_leave_range(const ConvShape& shape) const {
    return shape.dtype == DType::kFloat16 && backend_->rounds_products(shape);
  }

 private:
  const Backend* backend_ = &cpu_backend();
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

}  // namespace daconv
