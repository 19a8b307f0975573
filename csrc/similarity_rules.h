// The rules of the tap table, shared by the CPU and CUDA kernels.
#pragma once

#include <cfloat>
#include <cmath>
#include <limits>

#include "params.h"

namespace daconv {

DACONV_HOST_DEVICE float largest(float /*type*/) { return FLT_MAX; }
DACONV_HOST_DEVICE double largest(double /*type*/) { return DBL_MAX; }

// An infinite alpha would turn the centre's exp(-alpha * 0) into NaN.
template <typename Real>
DACONV_HOST_DEVICE Real finite_alpha(Real alpha) {
  return alpha > largest(alpha) ? largest(alpha) : alpha;
}

// Unknown depth becomes NaN, so that any difference with it is NaN too.
template <typename Real>
DACONV_HOST_DEVICE Real known_or_nan(Real depth, Real missing) {
  return std::fabs(depth) <= largest(depth) && depth != missing
             ? depth
             : std::numeric_limits<Real>::quiet_NaN();
}

// 0 when either depth is unknown. Never infinite, so that alpha = 0 always gives weight 1.
template <typename Real>
DACONV_HOST_DEVICE Real distance(Real centre, Real tap) {
  const Real gap = std::fabs(centre - tap);
#ifdef __CUDA_ARCH__
  return fmin(fmax(gap, Real{0}), largest(gap));  // one instruction each here, a call on the host
#else
  const Real known = gap > 0 ? gap : Real{0};
  return known < largest(gap) ? known : largest(gap);
#endif
}

// The slope of `distance` in its first argument.
template <typename Real>
DACONV_HOST_DEVICE Real slope(Real depth, Real other) {
  return static_cast<Real>(static_cast<int>(depth > other) - static_cast<int>(depth < other));
}

// Whether a tap at this input coordinate takes part in the table.
DACONV_HOST_DEVICE bool counted(const Axis& axis, int coordinate, Divisor divisor) {
  if (divisor == Divisor::kImageOnly) return axis.inside(coordinate);
  return divisor == Divisor::kNone || coordinate < axis.in + axis.pad_after;
}

}  // namespace daconv
