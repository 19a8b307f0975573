// Loads from global memory that never become branches, so that many stay in flight together.
#pragma once

#include "cuda/runtime/device.cuh"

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

template <typename T>
DACONV_DEVICE T load_if(bool exists, const void* from, const T& otherwise = {}) {
  const auto flag = static_cast<uint32_t>(exists);
  if constexpr (sizeof(T) == 2) {
    auto bits = bits_as<uint16_t>(otherwise);
    asm volatile(DACONV_LOAD_IF("b16", "%0", "%1", "%2") : "+h"(bits) : "l"(from), "r"(flag));
    return bits_as<T>(bits);
  } else if constexpr (sizeof(T) == 4) {
    auto bits = bits_as<uint32_t>(otherwise);
    asm volatile(DACONV_LOAD_IF("b32", "%0", "%1", "%2") : "+r"(bits) : "l"(from), "r"(flag));
    return bits_as<T>(bits);
  } else if constexpr (sizeof(T) == 8) {
    auto bits = bits_as<uint2>(otherwise);
    asm volatile(DACONV_LOAD_IF("v2.b32", "{%0, %1}", "%2", "%3")
                 : "+r"(bits.x), "+r"(bits.y)
                 : "l"(from), "r"(flag));
    return bits_as<T>(bits);
  } else {
    auto bits = bits_as<uint4>(otherwise);
    asm volatile(DACONV_LOAD_IF("v4.b32", "{%0, %1, %2, %3}", "%4", "%5")
                 : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
                 : "l"(from), "r"(flag));
    return bits_as<T>(bits);
  }
}

// An element's bits in a word of their own, or 0. The compiler would pack two 16-bit values at
// once, and so wait for them before it sends off the next loads.
template <typename T>
DACONV_DEVICE uint32_t load_bits_if(bool exists, const T* from) {
  if constexpr (sizeof(T) == 2) {
    uint32_t bits = 0;
    asm volatile(DACONV_LOAD_IF("u16", "%0", "%1", "%2")
                 : "+r"(bits)
                 : "l"(from), "r"(static_cast<uint32_t>(exists)));
    return bits;
  } else {
    return load_if<uint32_t>(exists, from);
  }
}

#undef DACONV_LOAD_IF

DACONV_DEVICE void prefetch(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

}  // namespace daconv::ptx
