// Matrix products by cuBLAS, in float64 for float64 input and in float32 otherwise.
#pragma once

#include <cstdint>

#include "params.h"

namespace daconv {

// Dense and row-major, one matrix after another for each group.
struct Matrix {
  void* data;
  int rows, columns;
  bool transposed = false;

  [[nodiscard]] Matrix transpose() const { return {data, rows, columns, !transposed}; }
};

// result = left * right, or += with `accumulate`. TF32 follows `shape`, not PyTorch's matmul
// setting.
void multiply_groups(const ConvShape& shape, const Matrix& left, const Matrix& right,
                     const Matrix& result, bool accumulate = false);

}  // namespace daconv
