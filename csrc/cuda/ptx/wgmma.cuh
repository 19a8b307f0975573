// One warpgroup's matrix product: 64 rows from registers, by a matrix in shared memory.
#pragma once

#include "cuda/runtime/device.cuh"

namespace daconv::ptx {

// A matrix with rows of 128 bytes, swizzled. `panel_bytes` matters only when it is transposed: it
// is the distance from one set of 64 columns to the next.
DACONV_DEVICE uint64_t matrix_descriptor(uint32_t address, uint32_t panel_bytes) {
  constexpr uint32_t kEightRowsBytes = 1024;
  constexpr uint32_t kSwizzle128 = 1U << 30;
  constexpr uint64_t kHigh = kEightRowsBytes >> 4 | kSwizzle128;
  return kHigh << 32 | ((address & 0x3ffff) >> 4 | panel_bytes >> 4 << 16);
}

// The instruction names every accumulator, and asm takes nothing but literals.
// clang-format off
#define DACONV_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define DACONV_NAMES_32 DACONV_NAMES_16 \
  ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define DACONV_NAMES_64 DACONV_NAMES_32 \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define DACONV_NAMES_128 DACONV_NAMES_64 \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95" \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define DACONV_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define DACONV_SUMS_8(i) DACONV_SUMS_4(i), DACONV_SUMS_4(i + 4)
#define DACONV_SUMS_16(i) DACONV_SUMS_8(i), DACONV_SUMS_8(i + 8)
#define DACONV_SUMS_32(i) DACONV_SUMS_16(i), DACONV_SUMS_16(i + 16)
#define DACONV_SUMS_64(i) DACONV_SUMS_32(i), DACONV_SUMS_32(i + 32)
#define DACONV_SUMS_128(i) DACONV_SUMS_64(i), DACONV_SUMS_64(i + 64)

#define DACONV_WGMMA(columns, count, inner_and_types, operands)                    \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns inner_and_types        \
               " {" DACONV_NAMES_##count "}, " operands ";"                        \
               : DACONV_SUMS_##count(0)                                            \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kAdds), \
                 "n"(kTransposed))

#define DACONV_DEFINE_WGMMA(columns, count, operands, transposed)                  \
  template <typename T, int kTransposed, int kAdds>                                \
  DACONV_DEVICE void wgmma(float (&sums)[count], const uint32_t (&a)[4], uint64_t b) { \
    if constexpr (std::is_same_v<T, BFloat16>) {                                   \
      DACONV_WGMMA(columns, count, "k16.f32.bf16.bf16", operands ", 1, 1, " transposed); \
    } else if constexpr (std::is_same_v<T, Half>) {                                \
      DACONV_WGMMA(columns, count, "k16.f32.f16.f16", operands ", 1, 1, " transposed); \
    } else {                                                                       \
      DACONV_WGMMA(columns, count, "k8.f32.tf32.tf32", operands ", 1, 1");      \
    }                                                                              \
  }

DACONV_DEFINE_WGMMA(32, 16, "{%16,%17,%18,%19}, %20, %21", "%22")
DACONV_DEFINE_WGMMA(64, 32, "{%32,%33,%34,%35}, %36, %37", "%38")
DACONV_DEFINE_WGMMA(128, 64, "{%64,%65,%66,%67}, %68, %69", "%70")
DACONV_DEFINE_WGMMA(256, 128, "{%128,%129,%130,%131}, %132, %133", "%134")
// clang-format on

// Keeps the compiler from moving accumulators while the tensor cores own them.
template <int kCount>
DACONV_DEVICE void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

DACONV_DEVICE void pin(uint32_t (&fragment)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) asm volatile("" : "+r"(fragment[i])::"memory");
}

DACONV_DEVICE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

DACONV_DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
DACONV_DEVICE void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

template <int kRegisters>
DACONV_DEVICE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
DACONV_DEVICE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace daconv::ptx
