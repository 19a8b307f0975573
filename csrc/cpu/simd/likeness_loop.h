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

// Takes several vectors at a time, from one row or more, so that their long chains of steps
// overlap. Joined into one loop, the steps' comparisons would become branches.
template <typename V>
void likeness(const Likeness<typename V::Real>& args) {
  using Real = typename V::Real;
  constexpr int64_t kVectors = 32 / sizeof(Real), kLanes = V::kLanes, kCount = kVectors * kLanes;
  const Likeness<Real> a = args;
  for (int64_t row = 0, lane = 0; row < a.rows;) {
    alignas(64) Real centres[kCount], values[kCount];
    Real* results[kVectors];
    int64_t counts[kVectors], used = 0;
    for (; used < kVectors && row < a.rows; ++used) {
      V::load(a.centres + row * a.patch_row + lane).store(centres + used * kLanes);
      V::load(a.taps + row * a.patch_row + lane).store(values + used * kLanes);
      results[used] = a.result + row * a.result_row + lane;
      prefetch(results[used] + a.rows * a.result_row);  // the tile below
      counts[used] = a.lanes - lane;
      lane = counts[used] > kLanes ? lane + kLanes : 0;
      row += lane == 0;
    }
    const int64_t count = used * kLanes;
    for (int64_t i = 0; i < count; ++i) values[i] = distance(centres[i], values[i]);
    for (int64_t i = 0; i < count; ++i) {
      values[i] *= -a.alpha;
      if constexpr (std::is_same_v<Real, float>) values[i] = std::clamp(values[i], -88.0F, 89.0F);
    }
    for (int64_t i = 0; i < count; ++i) values[i] = exponential<V>(values[i]);
    for (int64_t i = 0; i < used; ++i) {
      Copier<V, Real, Real>::write(V::load(values + i * kLanes), results[i], counts[i]);
    }
  }
}

}  // namespace daconv::cpu
