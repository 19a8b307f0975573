// Picks the instruction set at run time, so that one binary serves every processor.
#include <cstdlib>
#include <string>

#include "cpu/simd/kernels.h"

#if defined(DACONV_X86) && defined(_MSC_VER)
#include <intrin.h>
#elif defined(DACONV_X86)
#include <cpuid.h>
#endif

namespace daconv::cpu {
namespace {

#ifdef DACONV_X86
struct Registers {
  uint32_t a, b, c, d;
};

Registers cpuid(int leaf) {
  Registers r{};
#ifdef _MSC_VER
  int values[4];
  __cpuidex(values, leaf, 0);
  std::memcpy(&r, values, sizeof(r));
#else
  __get_cpuid_count(leaf, 0, &r.a, &r.b, &r.c, &r.d);
#endif
  return r;
}

// The registers that the operating system preserves.
uint32_t saved_state() {
#ifdef _MSC_VER
  return static_cast<uint32_t>(_xgetbv(0));
#else
  Registers r{};
  __asm__ volatile("xgetbv" : "=a"(r.a), "=d"(r.d) : "c"(0));
  return r.a;
#endif
}

bool has(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

InstructionSet choose() {
  constexpr uint32_t kFma = 1U << 12, kXgetbv = 1U << 27, kF16c = 1U << 29;  // leaf 1
  constexpr uint32_t kAvx2 = 1U << 5;                                        // leaf 7
  constexpr uint32_t kAvx512 = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;    // F, DQ, BW and VL
  constexpr uint32_t kAvxState = 0x06, kAvx512State = 0xe6;

  const char* setting = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string limit = setting ? setting : "";
  if (limit == "default" || !has(cpuid(1).c, kFma | kXgetbv | kF16c) || !has(cpuid(7).b, kAvx2) ||
      !has(saved_state(), kAvxState)) {
    return baseline_kernels();
  }
  const bool wide = limit != "avx2" && has(cpuid(7).b, kAvx512) && has(saved_state(), kAvx512State);
  return wide ? avx512_kernels() : avx2_kernels();
}
#else
InstructionSet choose() { return baseline_kernels(); }
#endif

}  // namespace

const InstructionSet& instruction_set() {
  static const InstructionSet chosen = choose();
  return chosen;
}

}  // namespace daconv::cpu
