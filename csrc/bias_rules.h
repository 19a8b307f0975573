// The depth bias's features, shared by the CPU and CUDA kernels.
#pragma once

#include "similarity_rules.h"

namespace daconv {

// For each tap: a slow rate for a nearer and for a farther tap, then a quick rate for each.
constexpr int kFeatures = 4;
constexpr int kSlowRate = 5, kQuickRate = 40;

// Only ratios count, so zero and below are unknown too.
template <typename Real>
DACONV_HOST_DEVICE Real positive_or_nan(Real depth, Real missing) {
  return known_or_nan(depth > 0 ? depth : missing, missing);
}

// 1 - r^rate, where r is the smaller depth over the larger.
template <typename Real>
struct Rises {
  Real slow, quick;

  // From 1 - r. Working on these complements keeps a small step accurate.
  DACONV_HOST_DEVICE explicit Rises(Real step) {
    const Real fourth = doubled(doubled(step));
    slow = fourth + step * (1 - fourth);
    quick = doubled(doubled(doubled(slow)));
  }

  DACONV_HOST_DEVICE Rises(Real centre, Real tap)
      : Rises(std::fabs(centre - tap) / (centre > tap ? centre : tap)) {}

 private:
  static DACONV_HOST_DEVICE Real doubled(Real rise) { return rise * (2 - rise); }
};

// Feature `index`, from known depths or NaN, and their rises.
template <typename Real>
DACONV_HOST_DEVICE Real feature(int index, Real centre, Real tap, Real slow, Real quick) {
  const bool applies = index % 2 == 0 ? tap < centre : tap > centre;
  return applies ? (index < 2 ? slow : quick) : 0;
}

// From the gradients of a tap's features, `stride` apart, to that of log(tap) - log(centre).
template <typename Real>
DACONV_HOST_DEVICE Real step_gradient(Real centre, Real tap, const Real* grads, int64_t stride) {
  if (!(tap < centre) && !(tap > centre)) return 0;
  const auto square = [](Real value) { return value * value; };
  const Real ratio = tap < centre ? tap / centre : centre / tap;
  const Real slow = ratio * square(square(ratio)), quick = square(square(square(slow)));
  const Real* own = tap < centre ? grads : grads + stride;
  const Real sum = kSlowRate * slow * own[0] + kQuickRate * quick * own[2 * stride];
  return tap < centre ? -sum : sum;
}

// A tap at the window's centre has no features, and the kernels pass over it.
struct SideTaps {
  int count, centre;

  explicit SideTaps(const Geometry& g) {
    const auto is_on_a_tap = [](const Axis& a) { return a.kernel % 2 == 1 || a.dilation == 1; };
    const bool skips = is_on_a_tap(g.y) && is_on_a_tap(g.x);
    count = g.taps() - (skips ? 1 : 0);
    centre = skips ? (g.y.kernel - 1) / 2 * g.x.kernel + (g.x.kernel - 1) / 2 : g.taps();
  }

  DACONV_HOST_DEVICE int operator[](int index) const { return index < centre ? index : index + 1; }
};

}  // namespace daconv
