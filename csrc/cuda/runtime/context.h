// What kernels need from PyTorch and the runtime, without a torch header.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "family.h"
#include "scratch_memory.h"

namespace daconv {

struct Gpu {
  int index;
  int multiprocessors;
  int shared_bytes;  // the most that one block may ask for
  Capabilities runs;
  cudaStream_t stream;
};

// The current device, with PyTorch's current stream.
Gpu current_gpu();

// Asks the binary, since a new GPU may be running code that was built for an older one.
Capabilities compiled_capabilities();

void* current_blas_handle();

void check_cuda(cudaError_t status);

class Scratch {
 public:
  Scratch() = default;
  Scratch(const Gpu& gpu, int64_t bytes) : memory_(allocate_bytes(bytes, gpu.index)) {}

  template <typename T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
};

struct Grid {
  int64_t blocks;
  dim3 threads;
  int shared_bytes = 0;
};

void launch_untyped(const Gpu& gpu, const void* kernel, const Grid& grid, const void* params);

// Every kernel takes one struct, and has to call await_earlier_kernels().
template <typename Params>
void launch(const Gpu& gpu, void (*kernel)(Params), const Grid& grid, const Params& params) {
  launch_untyped(gpu, reinterpret_cast<const void*>(kernel), grid, &params);
}

}  // namespace daconv
