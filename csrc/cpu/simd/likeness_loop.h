// The loop of the tap table, in plain C++ for the compiler to vectorise.
#pragma once

#include "cpu/simd/kernels.h"

namespace daconv::cpu {

// exp(x) as 2^n * exp(r) with |r| <= ln(2) / 2, since std::exp would keep the loop scalar.
template <typename V>
inline float exponential(float x) {
  constexpr float kUnderflow = -88.0F, kOverflow = 89.0F;
  constexpr float kLog2E = 1.44269504F, kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F;
  constexpr int kMantissaBits = 23;
  // Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
  constexpr float kRounder = 1.5F * (1 << kMantissaBits) + 127;

  x = x < kUnderflow ? kUnderflow : x;
  x = x > kOverflow ? kOverflow : x;
  float power = x * kLog2E + kRounder;
  const float n = power - kRounder;
  const float r = x - n * kLn2High - n * kLn2Low;
  float series = 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * r + term;
  }
  uint32_t bits = 0;
  std::memcpy(&bits, &power, sizeof(bits));
  bits <<= kMantissaBits;
  std::memcpy(&power, &bits, sizeof(bits));
  return series * power;
}

template <typename V>
inline double exponential(double x) {
  return std::exp(x);
}

template <typename V, typename Real>
void likeness_run(const Real* __restrict centres, const Real* __restrict taps, Real alpha,
                  Real* __restrict result, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    result[i] = exponential<V>(-alpha * distance(centres[i], taps[i]));
  }
}

template <typename V>
void likeness(const Likeness<typename V::Real>& a) {
  // The last vector overlaps the one before, which is quicker than a scalar tail.
  const int64_t last = a.lanes - V::kLanes,
                whole = last < 0 ? a.lanes : a.lanes / V::kLanes * V::kLanes;
  for (int row = 0; row < a.rows; ++row) {
    const auto* centres = a.centres + row * a.patch_row;
    const auto* taps = a.taps + row * a.patch_row;
    auto* result = a.result + row * a.result_row;
    likeness_run<V>(centres, taps, a.alpha, result, whole);
    if (whole < a.lanes)
      likeness_run<V>(centres + last, taps + last, a.alpha, result + last, V::kLanes);
  }
}

}  // namespace daconv::cpu
