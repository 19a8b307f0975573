#include "cuda/gather/gemm.h"

#include <cublas_v2.h>

#include "cuda/runtime/context.h"
#include "require.h"

namespace daconv {
namespace {

void check_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  // Python goes by these words to pick the error's type.
  const bool no_memory = status == CUBLAS_STATUS_ALLOC_FAILED;
  throw std::runtime_error(
      join("daconv: CUDA error: ", no_memory ? "out of memory" : cublasGetStatusString(status),
           " in cuBLAS"));
}

cublasComputeType_t compute_type(const ConvShape& shape) {
  if (shape.dtype == DType::kFloat64) return CUBLAS_COMPUTE_64F;
  if (shape.dtype == DType::kFloat16) return CUBLAS_COMPUTE_32F_FAST_16F;
  const bool tf32 = shape.dtype == DType::kBFloat16 || shape.allow_tf32;
  return tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cublasOperation_t operation(const Matrix& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

int64_t size(const Matrix& matrix) { return int64_t{matrix.rows} * matrix.columns; }

template <typename Number>
void multiply_as(cudaDataType type, const ConvShape& shape, const Matrix& left, const Matrix& right,
                 const Matrix& result, bool accumulate) {
  auto* const handle = static_cast<cublasHandle_t>(current_blas_handle());
  // PyTorch sets its own mode again each time that it takes the handle.
  check_blas(cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH));
  const Number one = 1;
  const Number kept = accumulate ? 1 : 0;
  const int inner = left.transposed ? left.rows : left.columns;
  // cuBLAS is column-major, so it sees the transpose of the whole equation.
  check_blas(cublasGemmStridedBatchedEx(handle, operation(right), operation(left), result.columns,
                                        result.rows, inner, &one, right.data, type, right.columns,
                                        size(right), left.data, type, left.columns, size(left),
                                        &kept, result.data, type, result.columns, size(result),
                                        shape.groups, compute_type(shape), CUBLAS_GEMM_DEFAULT));
}

}  // namespace

void multiply_groups(const ConvShape& shape, const Matrix& left, const Matrix& right,
                     const Matrix& result, bool accumulate) {
  if (shape.dtype == DType::kFloat64) {
    multiply_as<double>(CUDA_R_64F, shape, left, right, result, accumulate);
  } else {
    multiply_as<float>(CUDA_R_32F, shape, left, right, result, accumulate);
  }
}

}  // namespace daconv
