// The loops for the compiler's default target: SSE2, NEON or any other.
#include "cpu/simd/all_loops.h"

namespace daconv::cpu {
namespace {

struct Baseline {
#if defined(__aarch64__) || defined(_M_ARM64)
  static constexpr int kBlockVectors = 4;  // 32 registers
#else
  static constexpr int kBlockVectors = 2;
#endif
};

}  // namespace

InstructionSet baseline_kernels() {
  return {loops_for<PlainVector<float, 4, Baseline>>(),
          loops_for<PlainVector<double, 2, Baseline>>()};
}

}  // namespace daconv::cpu
