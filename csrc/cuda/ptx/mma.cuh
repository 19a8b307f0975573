// One warp's matrix product: 16 rows by 8 columns by 32 bytes. float means TF32.
#pragma once

#include "cuda/runtime/device.cuh"

namespace daconv::ptx {

#define DACONV_MMA(shape, type)                                              \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))

template <typename T>
DACONV_DEVICE void mma(float* sums, const uint32_t (&a)[4], uint32_t b_low, uint32_t b_high) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    DACONV_MMA("m16n8k16", "bf16");
  } else if constexpr (std::is_same_v<T, Half>) {
    DACONV_MMA("m16n8k16", "f16");
  } else {
    DACONV_MMA("m16n8k8", "tf32");
  }
}

#undef DACONV_MMA

constexpr float kLog2E = 1.44269504F;

// Good to a few units in the last place of float32.
DACONV_DEVICE float quick_exp2(float value) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

DACONV_DEVICE float quick_reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// The tensor cores would cut the low bits off, which biases every sum towards zero.
DACONV_DEVICE uint32_t round_to_tf32(float value) {
  uint32_t bits = 0;
  if constexpr (kCompilingSm90) {
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  } else if constexpr (kCompilingSm80) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  }
  return bits;
}

}  // namespace daconv::ptx
