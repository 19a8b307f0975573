// Between LibTorch's stable tensors and the plain structs.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "params.h"

namespace daconv {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Sizes = std::vector<int64_t>;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;  // a view of sizes

ScalarType scalar_type(DType dtype);

// An uninitialised tensor. Running out of memory throws an error that says "out of memory".
Tensor allocate(const Sizes& sizes, ScalarType type, const torch::stable::Device& device,
                bool channels_last = false);

Tensor dense(const Tensor& tensor);

// Whether it is contiguous, in NCHW or channels-last order.
bool is_dense_image(const Tensor& tensor);

// From float16 to float32 and back, in the same layout.
Tensor widened(const char* name, const Tensor& tensor);
OptionalTensor widened(const char* name, const OptionalTensor& tensor);
Tensor narrowed(const Tensor& tensor);

View view_of(const Tensor& tensor);

// A result that was not asked for is a tensor of shape (0,).
inline Tensor allocate_if(bool wanted, const Sizes& sizes, ScalarType type, const Tensor& anchor,
                          bool channels_last = false) {
  return allocate(wanted ? sizes : Sizes{0}, type, anchor.device(), wanted && channels_last);
}

inline void* data_if(bool wanted, const Tensor& tensor) {
  return wanted ? tensor.data_ptr() : nullptr;
}

inline View view_if(bool wanted, const Tensor& tensor) { return wanted ? view_of(tensor) : View{}; }

}  // namespace daconv
