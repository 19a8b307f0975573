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

 private:
  const Backend* backend_ = &cpu_backend();
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

}  // namespace daconv
