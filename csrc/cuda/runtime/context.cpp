#include "cuda/runtime/context.h"

#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/headeronly/util/shim_utils.h>

#include <limits>
#include <map>
#include <set>
#include <utility>

#include "require.h"

namespace daconv {
namespace {

constexpr int kDefaultSharedBytes = 48 * 1024;

int attribute(cudaDeviceAttr name, int device) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, name, device));
  return value;
}

}  // namespace

Gpu current_gpu() {
  int index = 0;
  check_cuda(cudaGetDevice(&index));
  thread_local std::map<int, Gpu> known;
  if (known.count(index) == 0) {
    check_cuda(cudaSetDevice(index));  // a new thread needs a context for calls to the driver
    known[index] = {index, attribute(cudaDevAttrMultiProcessorCount, index),
                    attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index),
                    compiled_capabilities(), nullptr};
  }
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(index, &stream));
  Gpu gpu = known[index];
  gpu.stream = static_cast<cudaStream_t>(stream);
  return gpu;
}

void* current_blas_handle() {
  void* handle = nullptr;
  TORCH_ERROR_CODE_CHECK(torch_get_current_cuda_blas_handle(&handle));
  return handle;
}

void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or PyTorch's next call would report it again
  const bool other_gpu =
      status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction;
  throw std::runtime_error(
      join("daconv: CUDA error: ", cudaGetErrorString(status),
           other_gpu ? ". It was built for another GPU: run `python -m daconv doctor`." : ""));
}

void launch_untyped(const Gpu& gpu, const void* kernel, const Grid& grid, const void* params) {
  require(grid.blocks <= std::numeric_limits<int>::max(), "the call needs ", grid.blocks,
          " thread blocks, which is over CUDA's limit");
  thread_local std::set<std::pair<const void*, int>> allowed_more;
  if (grid.shared_bytes > kDefaultSharedBytes && allowed_more.insert({kernel, gpu.index}).second) {
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    gpu.shared_bytes));
  }
  // On Hopper a kernel may start up while the one before it drains.
  cudaLaunchAttribute early_start{};
  early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early_start.val.programmaticStreamSerializationAllowed = 1;

  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = gpu.stream;
  config.attrs = &early_start;
  config.numAttrs = gpu.runs.sm90 ? 1 : 0;
  void* argument = const_cast<void*>(params);
  check_cuda(cudaLaunchKernelExC(&config, kernel, &argument));
}

}  // namespace daconv
