// An empty kernel whose launch bound tells the host which architecture's code this GPU runs.
#include "cuda/runtime/device.cuh"

namespace daconv {
namespace {

constexpr int kSm80Bound = 2 * kWarp;
constexpr int kSm90Bound = 3 * kWarp;
constexpr int kBound = kCompilingSm90 ? kSm90Bound : (kCompilingSm80 ? kSm80Bound : kWarp);

__global__ __launch_bounds__(kBound) void probe_kernel() {}

}  // namespace

Capabilities compiled_capabilities() {
  cudaFuncAttributes probe{};
  check_cuda(cudaFuncGetAttributes(&probe, probe_kernel));
  return {probe.maxThreadsPerBlock >= kSm80Bound, probe.maxThreadsPerBlock >= kSm90Bound};
}

}  // namespace daconv
