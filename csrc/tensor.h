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

ScalarType scalar_type(DType dtype);

// An uninitialised tensor. Running out of memory throws an error that says "out of memory".
Tensor allocate(const Sizes& sizes, ScalarType type, const torch::stable::Device& device,
                bool channels_last = false);

Tensor dense(const Tensor& tensor);

View view_of(const Tensor& tensor);

}  // namespace daconv
