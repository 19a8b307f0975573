// Loads from global memory that never become branches, so that many stay in flight together.
#pragma once

#include "cuda/device.cuh"

namespace daconv::ptx {

// base + index * bytes. Left to itself the compiler multiplies in 64 bits.
template <typename T>
DACONV_DEVICE const T* advanced(const T* base, int index, int bytes = sizeof(T)) {
  const T* address;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(address) : "r"(index), "r"(bytes), "l"(base));
  return address;
}

#define DACONV_LOAD_IF(type, results, address, condition)                                  \
  "{ .reg .pred yes; setp.ne.u32 yes, " condition ", 0;\n@yes ld.global." type " " results \
  ", [" address "]; }"

// Zero where `exists` is false.
template <typename T>
DACONV_DEVICE T load_if(bool exists, const void* from) {
  const auto flag = static_cast<uint32_t>(exists);
  if constexpr (sizeof(T) == 2) {
    uint16_t bits = 0;
    asm volatile(DACONV_LOAD_IF("b16", "%0", "%1", "%2") : "+h"(bits) : "l"(from), "r"(flag));
    return bits_as<T>(bits);
  } else if constexpr (sizeof(T) == 4) {
    uint32_t bits = 0;
    asm volatile(DACONV_LOAD_IF("b32", "%0", "%1", "%2") : "+r"(bits) : "l"(from), "r"(flag));
    return bits_as<T>(bits);
  } else if constexpr (sizeof(T) == 8) {
    uint2 bits{};
    asm volatile(DACONV_LOAD_IF("v2.b32", "{%0, %1}", "%2", "%3")
                 : "+r"(bits.x), "+r"(bits.y)
                 : "l"(from), "r"(flag));
    return bits_as<T>(bits);
  } else {
    uint4 bits{};
    asm volatile(DACONV_LOAD_IF("v4.b32", "{%0, %1, %2, %3}", "%4", "%5")
                 : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
                 : "l"(from), "r"(flag));
    return bits_as<T>(bits);
  }
}

#undef DACONV_LOAD_IF

}  // namespace daconv::ptx
