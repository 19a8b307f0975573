// What every kernel uses: element types, vectors and warp helpers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "cuda/runtime/context.h"
#include "params.h"

#define DACONV_DEVICE __device__ __forceinline__

namespace daconv {

// What the architecture being compiled offers. Kernels that need more compile to nothing.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
constexpr bool kCompilingSm80 = true;
#else
constexpr bool kCompilingSm80 = false;
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kCompilingSm90 = true;
#else
constexpr bool kCompilingSm90 = false;
#endif

constexpr int kWarp = 32;
constexpr int kBlock = 256;  // threads, where a kernel has no reason for another size
constexpr unsigned kAllLanes = 0xffffffffU;

using BFloat16 = __nv_bfloat16;
using Half = __half;

// The type of sums and of tap tables.
template <typename T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename T>
constexpr int kPerVector = kVectorBytes / static_cast<int>(sizeof(T));

template <typename T, int kCount = kPerVector<T>>
struct alignas(sizeof(T) * kCount) Vector {
  T at[kCount];
};

// For values in registers: from memory it would read byte by byte.
template <typename To, typename From>
DACONV_DEVICE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

DACONV_DEVICE double widen(double value) { return value; }
DACONV_DEVICE float widen(float value) { return value; }
DACONV_DEVICE float widen(BFloat16 value) { return __bfloat162float(value); }
DACONV_DEVICE float widen(Half value) { return __half2float(value); }

template <typename T>
DACONV_DEVICE T narrow(Real<T> value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return __float2bfloat16_rn(value);
  } else if constexpr (std::is_same_v<T, Half>) {
    return __float2half_rn(value);
  } else {
    return value;
  }
}

// Two 16-bit elements in one word, by one instruction.
template <typename T>
DACONV_DEVICE uint32_t narrow_pair(float low, float high) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return bits_as<uint32_t>(__floats2bfloat162_rn(low, high));
  } else {
    return bits_as<uint32_t>(__floats2half2_rn(low, high));
  }
}

// Element `index` of those packed in `words`.
template <typename T>
DACONV_DEVICE Real<T> unpack(const uint32_t* words, int index) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const uint32_t word = words[index / 2];
    return __uint_as_float(index % 2 == 0 ? word << 16 : word & 0xffff0000U);
  } else if constexpr (std::is_same_v<T, Half>) {
    const auto pair = bits_as<__half2>(words[index / 2]);
    return index % 2 == 0 ? __low2float(pair) : __high2float(pair);
  } else {
    static_assert(std::is_same_v<T, float>);
    return __uint_as_float(words[index]);
  }
}

using Words = Vector<uint32_t>;

DACONV_DEVICE Words load_words(const void* from) {
  const uint4 words = *static_cast<const uint4*>(from);
  return {words.x, words.y, words.z, words.w};
}

template <typename T, int kCount>
DACONV_DEVICE auto narrow_vector(const Real<T> (&values)[kCount]) {
  Vector<uint32_t, kCount * sizeof(T) / 4> words;
  if constexpr (sizeof(T) == 2) {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i)
      words.at[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]);
  } else {
    words = bits_as<decltype(words)>(values);
  }
  return words;
}

// Narrows the values and writes them with one aligned store.
template <typename T, int kCount>
DACONV_DEVICE void store_vector(T* to, const Real<T> (&values)[kCount]) {
  const auto words = narrow_vector<T>(values);
  *reinterpret_cast<std::remove_const_t<decltype(words)>*>(to) = words;
}

DACONV_DEVICE int lane_index() { return static_cast<int>(threadIdx.x) % kWarp; }
DACONV_DEVICE int warp_index() { return static_cast<int>(threadIdx.x) / kWarp; }

// For a value that is equal across the warp: the compiler then knows that, and keeps the value
// rather than working it out again inside loops.
template <typename Integer>
DACONV_DEVICE Integer once(Integer value) {
  return __shfl_sync(kAllLanes, value, 0);
}

DACONV_DEVICE int uniform_warp_index() { return once(warp_index()); }

DACONV_DEVICE int64_t global_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

// Sums over the lanes whose indices differ only in the bits from `first` up to `end`.
template <typename Number>
DACONV_DEVICE Number sum_over_lanes(Number value, int first, int end) {
  for (int bit = first; bit < end; bit *= 2) value += __shfl_xor_sync(kAllLanes, value, bit);
  return value;
}

template <typename Number, int kRows, int kColumns>
DACONV_DEVICE void sum_over_lanes(Number (&values)[kRows][kColumns], int first, int end) {
  for (int bit = first; bit < end; bit *= 2) {
#pragma unroll
    for (int i = 0; i < kRows * kColumns; ++i) {
      Number& value = values[i / kColumns][i % kColumns];
      value += __shfl_xor_sync(kAllLanes, value, bit);
    }
  }
}

// Kernels are launched early (see launch_untyped), and may touch global memory only after this.
// No pointer is __restrict__ for that reason: it would let the compiler move loads above it.
DACONV_DEVICE void await_earlier_kernels() {
  if constexpr (kCompilingSm90) {
    asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;" ::: "memory");
  }
}

inline Grid thread_for_each(int64_t count) { return {ceil_div<int64_t>(count, kBlock), kBlock}; }

// Calls `run` with a value of the element type.
template <typename Function>
void with_tensor_core_type(DType dtype, const Function& run) {
  if (dtype == DType::kBFloat16) return run(BFloat16{});
  if (dtype == DType::kFloat16) return run(Half{});
  run(float{});
}

template <typename Function>
void with_type(DType dtype, const Function& run) {
  if (dtype == DType::kFloat64) return run(double{});
  with_tensor_core_type(dtype, run);
}

// In place of `?:` between two kernels, which nvcc refuses with MSVC.
template <typename Params>
auto kernel_if(bool condition, void (*if_true)(Params), void (*if_false)(Params)) {
  return condition ? if_true : if_false;
}

}  // namespace daconv
