#include "cpu/scratch.h"

#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <stdexcept>

#include "require.h"

namespace daconv::cpu {

// Not through `allocate`, whose trip through the dispatcher would double the cost of a tiny layer.
Memory::Memory(int64_t bytes) {
  const int64_t stride = 1;
  AtenTensorHandle tensor = nullptr;
  if (aoti_torch_empty_strided(1, &bytes, &stride, aoti_torch_dtype_uint8(),
                               aoti_torch_device_type_cpu(), 0, &tensor) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error(
        join("out of memory: daconv could not allocate ", bytes, " bytes of scratch memory"));
  }
  owner_.reset(tensor);
  aoti_torch_get_data_ptr(tensor, &data_);
}

void Memory::Release::operator()(void* tensor) const {
  aoti_torch_delete_tensor_object(static_cast<AtenTensorHandle>(tensor));
}

}  // namespace daconv::cpu
