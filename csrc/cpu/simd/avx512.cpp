// The loops for AVX-512.
#include "cpu/simd/kernels.h"

#ifdef DACONV_X86
#include <immintrin.h>

// MSVC accepts any intrinsic without being told.
#if defined(__clang__)
#pragma clang attribute push([[gnu::target("avx512f,avx512dq,avx512bw,avx512vl,fma")]], \
                             apply_to = function)
#elif defined(__GNUC__)
#pragma GCC push_options
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,fma")
#endif

#include "cpu/simd/all_loops.h"

namespace daconv::cpu {
namespace {

// NOLINTBEGIN(portability-simd-intrinsics)
struct Avx512 {
  using Real = float;
  static constexpr int kLanes = 16;
  static constexpr int kBlockVectors = 4;

  __m512 lanes;

  static __mmask16 first(int count) { return static_cast<__mmask16>((1U << count) - 1); }
  static Avx512 all(float value) { return {_mm512_set1_ps(value)}; }

  static Avx512 load(const float* from) { return {_mm512_loadu_ps(from)}; }
  static Avx512 load_first(const float* from, int count) {
    return {_mm512_maskz_loadu_ps(first(count), from)};
  }
  static Avx512 load_first(const c10::Half* from, int count) {
    return {_mm512_maskz_cvtph_ps(first(count), _mm256_maskz_loadu_epi16(first(count), from))};
  }
  static Avx512 load_first(const c10::BFloat16* from, int count) {
    const __m512i bits =
        _mm512_maskz_cvtepu16_epi32(first(count), _mm256_maskz_loadu_epi16(first(count), from));
    return {_mm512_castsi512_ps(_mm512_maskz_slli_epi32(first(count), bits, 16))};
  }
  template <typename Narrow>
  static Avx512 load(const Narrow* from) {
    return load_first(from, kLanes);
  }

  void store(float* to) const { _mm512_storeu_ps(to, lanes); }
  void store_first(float* to, int count) const { _mm512_mask_storeu_ps(to, first(count), lanes); }
  void store_first(c10::Half* to, int count) const {
    const __m256i bits = _mm512_maskz_cvtps_ph(first(count), lanes, _MM_FROUND_TO_NEAREST_INT);
    _mm256_mask_storeu_epi16(to, first(count), bits);
  }
  // Rounds to the nearest, and ties to even. Rounding a NaN could carry into the sign.
  void store_first(c10::BFloat16* to, int count) const {
    const __m512i bits = _mm512_castps_si512(lanes);
    const __m512i odd =
        _mm512_and_si512(_mm512_maskz_srli_epi32(first(count), bits, 16), _mm512_set1_epi32(1));
    const __m512i rounded =
        _mm512_mask_add_epi32(_mm512_set1_epi32(-1), _mm512_cmp_ps_mask(lanes, lanes, _CMP_ORD_Q),
                              bits, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
    _mm512_mask_cvtepi32_storeu_epi16(to, first(count),
                                      _mm512_maskz_srli_epi32(first(count), rounded, 16));
  }
  template <typename Narrow>
  void store(Narrow* to) const {
    store_first(to, kLanes);
  }

  Avx512 operator+(const Avx512& other) const { return {_mm512_add_ps(lanes, other.lanes)}; }
  Avx512 operator*(const Avx512& other) const { return {_mm512_mul_ps(lanes, other.lanes)}; }
  void add_product(const Avx512& a, const Avx512& b) {
    lanes = _mm512_fmadd_ps(a.lanes, b.lanes, lanes);
  }

  static Avx512 splice(const Avx512& a, const Avx512& b, int count) {
    return {_mm512_mask_blend_ps(first(count), b.lanes, a.lanes)};
  }
  template <int Parity>
  static Avx512 unzip(const Avx512& a, const Avx512& b) {
    const __m512i even =
        _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const __m512i index = _mm512_add_epi32(even, _mm512_set1_epi32(Parity));
    return {_mm512_permutex2var_ps(a.lanes, index, b.lanes)};
  }
};
// NOLINTEND(portability-simd-intrinsics)

}  // namespace
}  // namespace daconv::cpu

#if defined(__clang__)
#pragma clang attribute pop
#elif defined(__GNUC__)
#pragma GCC pop_options
#endif

daconv::cpu::InstructionSet daconv::cpu::avx512_kernels() {
  return {loops_for<Avx512>(), loops_for<PlainVector<double, Avx512::kLanes / 2, Avx512>>()};
}
#endif
