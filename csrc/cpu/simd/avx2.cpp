// The loops for AVX2 with FMA.
#include "cpu/simd/kernels.h"

#ifdef DACONV_X86
#include <immintrin.h>

// MSVC accepts any intrinsic without being told.
#if defined(__clang__)
#pragma clang attribute push([[gnu::target("avx2,fma,f16c")]], apply_to = function)
#elif defined(__GNUC__)
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

#include "cpu/simd/all_loops.h"

namespace daconv::cpu {
namespace {

// NOLINTBEGIN(portability-simd-intrinsics)
struct Avx2 {
  using Real = float;
  static constexpr int kLanes = 8;
  static constexpr int kBlockVectors = 2;

  __m256 lanes;

  static __m256i first(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
  static Avx2 all(float value) { return {_mm256_set1_ps(value)}; }

  static Avx2 load(const float* from) { return {_mm256_loadu_ps(from)}; }
  static Avx2 load(const c10::Half* from) {
    return {_mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)))};
  }
  static Avx2 load(const c10::BFloat16* from) {
    const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return {_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16))};
  }
  static Avx2 load_first(const float* from, int count) {
    return {_mm256_maskload_ps(from, first(count))};
  }
  template <typename Narrow>
  static Avx2 load_first(const Narrow* from, int count) {
    Narrow whole[kLanes] = {};
    std::copy_n(from, count, whole);
    return load(whole);
  }

  void store(float* to) const { _mm256_storeu_ps(to, lanes); }
  void store(c10::Half* to) const {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(lanes, _MM_FROUND_TO_NEAREST_INT));
  }
  void store(c10::BFloat16* to) const {
    float values[kLanes];
    store(values);
    for (int i = 0; i < kLanes; ++i) to[i] = values[i];
  }
  // Not the masked store, which is very slow on some AMD processors.
  template <typename Element>
  void store_first(Element* to, int count) const {
    Element whole[kLanes];
    store(whole);
    std::copy_n(whole, count, to);
  }

  Avx2 operator+(const Avx2& other) const { return {_mm256_add_ps(lanes, other.lanes)}; }
  Avx2 operator*(const Avx2& other) const { return {_mm256_mul_ps(lanes, other.lanes)}; }
  void add_product(const Avx2& a, const Avx2& b) {
    lanes = _mm256_fmadd_ps(a.lanes, b.lanes, lanes);
  }

  static Avx2 splice(const Avx2& a, const Avx2& b, int count) {
    return {_mm256_blendv_ps(b.lanes, a.lanes, _mm256_castsi256_ps(first(count)))};
  }
  template <int Parity>
  static Avx2 unzip(const Avx2& a, const Avx2& b) {
    constexpr int kPick = Parity == 0 ? _MM_SHUFFLE(2, 0, 2, 0) : _MM_SHUFFLE(3, 1, 3, 1);
    const __m256d pairs = _mm256_castps_pd(_mm256_shuffle_ps(a.lanes, b.lanes, kPick));
    return {_mm256_castpd_ps(_mm256_permute4x64_pd(pairs, _MM_SHUFFLE(3, 1, 2, 0)))};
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

daconv::cpu::InstructionSet daconv::cpu::avx2_kernels() {
  return {loops_for<Avx2>(), loops_for<PlainVector<double, Avx2::kLanes / 2, Avx2>>()};
}
#endif
