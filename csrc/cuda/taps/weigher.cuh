// Tap weights on the device.
#pragma once

#include "cuda/ptx/global.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/taps/tap_source.h"
#include "similarity_rules.h"

namespace daconv {

template <typename T>
DACONV_DEVICE T load_alpha(const DepthMap<T>& depth) {
  return finite_alpha(ptx::load_if(depth.alpha_tensor != nullptr, depth.alpha_tensor, depth.alpha));
}

// NaN where it is unknown.
template <typename T>
DACONV_DEVICE T load_depth(const DepthMap<T>& depth, bool inside, int pixel) {
  return known_or_nan(ptx::load_if(inside, ptx::advanced(depth.values, pixel), depth.missing),
                      depth.missing);
}

DACONV_DEVICE float weight_at(float alpha, float gap) {
  return ptx::quick_exp2(-alpha * gap * ptx::kLog2E);
}
DACONV_DEVICE double weight_at(double alpha, double gap) { return exp(-alpha * gap); }

// The same in four instructions, for a tensor core's operand. It works on halved
// depths, whose difference cannot overflow.
class Decay {
 public:
  DACONV_DEVICE explicit Decay(const DepthMap<float>& depth) : missing_(depth.missing) {
    const float rate = -2 * ptx::kLog2E * load_alpha(depth);
    rate_ = rate < -FLT_MAX ? -FLT_MAX : rate;
  }

  DACONV_DEVICE float halved(float depth) const { return known_or_nan(depth, missing_) / 2; }

  DACONV_DEVICE float weight(float one, float other) const {
    return ptx::quick_exp2(rate_ * fmaxf(fabsf(one - other), 0));
  }

 private:
  float missing_, rate_;
};

// Loading a tap's value and weighing it are apart, so that the load has time to land.
class Weigher {
 public:
  // The two parts of an address, and of the source coordinates that say whether it exists.
  struct Pixel {
    const float* values;
    int y, x;
  };
  struct Tap {
    int64_t offset;
    int y, x;
  };

  DACONV_DEVICE Weigher(const TapSource& source, const Sweep& sweep)
      : source_(source), sweep_(sweep), decay_(source.depth) {}

  DACONV_DEVICE Pixel pixel(const Position& at) const {
    const float* const first = source_.table ? source_.table : source_.depth.values;
    return {first + at.sample * source_.sample_step +
                (at.y * source_.y.position + at.x * source_.x.position),
            at.sample < sweep_.batch ? at.y * sweep_.y.stride : kNowhere, at.x * sweep_.x.stride};
  }

  DACONV_DEVICE Tap tap(const Phases& of, int row, int column) const {
    const int y = sweep_.y.source(of.y, 0, row);
    const int x = sweep_.x.source(of.x, 0, column);
    return {source_.origin + sweep_.filter_tap(of, row, column) * source_.tap_step +
                y * source_.y.source + x * source_.x.source,
            y, x};
  }

  DACONV_DEVICE bool exists(const Pixel& pixel, const Tap& tap) const {
    return source_.y.valid.holds(pixel.y + tap.y) & source_.x.valid.holds(pixel.x + tap.x);
  }

  DACONV_DEVICE float load(const Pixel& pixel, const Tap& tap) const {
    return ptx::load_if(exists(pixel, tap), pixel.values + tap.offset, source_.depth.missing);
  }

  // The depth that all of a position's taps are weighed against.
  DACONV_DEVICE float load_own(const Phases& of, const Position& at) const {
    const int y = sweep_.y.own_depth(of.y, at.y);
    const int x = sweep_.x.own_depth(of.x, at.x);
    const bool exists =
        !source_.table & (at.sample < sweep_.batch) & sweep_.y.has_depth(y) & sweep_.x.has_depth(x);
    const int pixel = (at.sample * sweep_.y.depth_size + y) * sweep_.x.depth_size + x;
    return ptx::load_if(exists, ptx::advanced(source_.depth.values, pixel), source_.depth.missing);
  }

  DACONV_DEVICE float weight(float own, float value) const {
    const float from_depth = decay_.weight(decay_.halved(own), decay_.halved(value));
    return source_.table ? value : from_depth;
  }

 private:
  // Far enough outside that no tap brings it back in.
  static constexpr int kNowhere = INT32_MIN;

  const TapSource& source_;
  const Sweep& sweep_;
  Decay decay_;
};

}  // namespace daconv
