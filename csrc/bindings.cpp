// The daconv._C module. Importing it registers the operators of ops.cpp.

// The pybind11 in torch's wheels refuses to compile once the stable ABI's target is defined.
#undef TORCH_TARGET_VERSION
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "family.h"
#include "scratch_memory.h"

namespace py = pybind11;

namespace {

#ifdef DACONV_WITH_CUDA
constexpr int kCudaMajor = DACONV_CUDA_MAJOR;
constexpr const char* kArchitectures = PYBIND11_TOSTRING(DACONV_ARCHITECTURES);
#else
constexpr int kCudaMajor = 0;
constexpr const char* kArchitectures = "";
#endif

// The stable ABI has no caster for tensors, so they reach the operators as Python objects.
py::object forward(py::handle input, py::handle depth, py::handle bias, py::handle weight,
                   int64_t stride, int64_t dilation, int64_t padding, py::handle alpha) {
  return py::module_::import("daconv._direct")
      .attr("forward")(input, depth, bias, weight, stride, dilation, padding, alpha);
}

py::object backward(py::handle grad_output, py::handle input, py::handle depth, py::handle bias,
                    py::handle weight, int64_t stride, int64_t dilation, int64_t padding,
                    py::handle alpha) {
  return py::module_::import("daconv._direct")
      .attr("backward")(grad_output, input, depth, bias, weight, stride, dilation, padding, alpha);
}

}  // namespace

PYBIND11_MODULE(_C, extension) {
  using namespace py::literals;
  extension.def("forward", &forward, "Depth-aware convolution without autograd: [output].",
                "input"_a, "depth"_a, "bias"_a, "weight"_a, "stride"_a, "dilation"_a, "padding"_a,
                "alpha"_a);
  extension.def("backward", &backward, "[grad_input, grad_depth, grad_bias, grad_weight].",
                "grad_output"_a, "input"_a, "depth"_a, "bias"_a, "weight"_a, "stride"_a,
                "dilation"_a, "padding"_a, "alpha"_a);
  extension.def("force_family", &daconv::force_family,
                "Prefer a GPU kernel family wherever it can serve. None ends that.", "name"_a);
  extension.def("poison_host_memory", &daconv::poison_host_memory,
                "Fill new CPU results and scratch with NaN. Returns the former setting.",
                "enabled"_a);
  extension.attr("families") = daconv::family_names();
  extension.attr("with_cuda") = kCudaMajor != 0;
  extension.attr("cuda_major") = kCudaMajor;
  extension.attr("architectures") = kArchitectures;  // such as "sm_80+compute_80+sm_90a"
}
