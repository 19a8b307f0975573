// The loop of the tap table, in plain C++ for the compiler to vectorise.
#pragma once

#include "cpu/simd/copy_loops.h"

namespace daconv::cpu {

// exp(x) as 2^n * exp(r) with |r| <= ln(2) / 2, since std::exp would keep the loop scalar.
// It gives 0 at -88 and infinity at 89, and nothing of use beyond them.
template <typename V>
inline float exponential(float x) {
  constexpr float kLog2E = 1.44269504F, kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F;
  constexpr int kMantissaBits = 23;
  // Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
  constexpr float kRounder = 1.5F * (1 << kMantissaBits) + 127;

  float power = x * kLog2E + kRounder;
  const float n = power - kRounder;
  const float r = x - n * kLn2High - n * kLn2Low;
  const float r2 = r * r;
  const float high = (1.0F / 24 + r * (1.0F / 120)) + r2 * (1.0F / 720 + r * (1.0F / 5040));
  const float series = 1 + (r + r2 * ((0.5F + r * (1.0F / 6)) + r2 * high));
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

template <typename V, int Count, typename Real>
void likeness_run(const Real* __restrict centres, const Real* __restrict taps, Real alpha,
                  Real* __restrict result) {
  // Short loops of several vectors each let the steps of neighbours overlap.
  Real values[Count];
  for (int i = 0; i < Count; ++i) values[i] = distance(centres[i], taps[i]);
  for (int i = 0; i < Count; ++i) {
    values[i] *= -alpha;
    if constexpr (std::is_same_v<Real, float>) values[i] = std::clamp(values[i], -88.0F, 89.0F);
  }
  for (int i = 0; i < Count; ++i) result[i] = exponential<V>(values[i]);
}

template <typename V>
void likeness(const Likeness<typename V::Real>& args) {
  using Real = typename V::Real;
  constexpr int kRun = 4 * V::kLanes;
  const Likeness<Real> a = args;
  for (int row = 0; row < a.rows; ++row) {
    const Real* centres = a.centres + row * a.patch_row;
    const Real* taps = a.taps + row * a.patch_row;
    Real* result = a.result + row * a.result_row;
    int64_t i = 0;
    for (; i + kRun <= a.lanes; i += kRun)
      likeness_run<V, kRun>(centres + i, taps + i, a.alpha, result + i);
    for (; i < a.lanes; i += V::kLanes) {
      Real tail[V::kLanes];
      likeness_run<V, V::kLanes>(centres + i, taps + i, a.alpha, tail);
      Copier<V, Real, Real>::write(V::load(tail), result + i, a.lanes - i);
    }
  }
}

}  // namespace daconv::cpu
