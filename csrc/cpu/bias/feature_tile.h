// The depth bias's features for a tile of output pixels, a few taps at a time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "bias_params.h"
#include "cpu/image.h"
#include "cpu/parts.h"
#include "cpu/scratch.h"

namespace daconv::cpu {

// A rectangle of one sample, whose pixels are numbered row by row.
struct BiasTile {
  int sample;
  Range rows, columns;

  int pixels() const { return rows.count * columns.count; }
  Extent extent(int channels) const { return {1, channels, rows.count, columns.count}; }
  Image of(const Image& image, int channel = 0) const {
    return image.from(sample, channel, rows.first, columns.first);
  }
  View view(void* scratch, int64_t channel_stride, int64_t pixel_stride) const {
    return {scratch, 0, channel_stride, columns.count * pixel_stride, pixel_stride};
  }
};

struct BiasTiling {
  Parts rows{}, columns{};
  int batch;

  BiasTiling(const Geometry& g, int pixels) : batch(g.batch) {
    columns = even_parts(g.x.out, pixels, kChannelUnit);
    rows = even_parts(g.y.out, std::max(pixels / columns.size, 1));
  }

  int64_t count() const { return int64_t{batch} * rows.count() * columns.count(); }
  int most_pixels() const { return rows.size * columns.size; }
  BiasTile operator[](int64_t index) const {
    const Range across = columns.take(index), down = rows.take(index);
    return {static_cast<int>(index), down, across};
  }
};

// With a register block's pixels, the features of this many taps fit the first-level cache.
inline Parts tap_chunks(const SideTaps& taps) { return even_parts(taps.count, 24); }

template <typename Real>
class FeatureTile {
 public:
  FeatureTile(const DepthBias& bias, const BiasTiling& tiling)
      : bias_(bias),
        taps_(bias.geometry),
        stride_(padded_stride<Real>(tiling.most_pixels())),
        centres_(stride_, 0),
        tap_(stride_, 0),
        features_(stride_ * kFeatures * tap_chunks(taps_).size, 0) {}

  int64_t stride() const { return stride_; }

  void move_to(const BiasTile& tile) {
    tile_ = tile;
    gather(centres_.data(), bias_.geometry.y.centre(0), bias_.geometry.x.centre(0));
  }

  // Depth as it is stored, and 0 outside the image.
  const Real* centres() const { return centres_.data(); }
  const Real* depth_at(int side_tap) const {
    const Geometry& g = bias_.geometry;
    const int tap = taps_[side_tap];
    gather(tap_.data(), g.y.tap(0, tap / g.x.kernel), g.x.tap(0, tap % g.x.kernel));
    return tap_.data();
  }

  // One row for each tap and feature.
  const Real* features(Range taps) const {
    for (int i = 0; i < taps.count; ++i) {
      kernels<Real>().features({tile_.pixels(), centres(), depth_at(taps.first + i),
                                static_cast<Real>(bias_.missing),
                                features_.data() + stride_ * kFeatures * i, stride_});
    }
    return features_.data();
  }

 private:
  // The positions whose coordinate, `origin` at position 0, lies in the image.
  static Range inside(const Axis& axis, int origin, Range positions) {
    const auto first_at = [&](int64_t coordinate) {
      const int64_t position =
          ceil_div<int64_t>(std::max<int64_t>(coordinate - origin, 0), axis.stride);
      return static_cast<int>(std::clamp<int64_t>(position, positions.first, positions.end()));
    };
    return {first_at(0), first_at(axis.in) - first_at(0)};
  }

  void gather(Real* to, int origin_y, int origin_x) const {
    const Geometry& g = bias_.geometry;
    const Range rows = inside(g.y, origin_y, tile_.rows);
    const Range columns = inside(g.x, origin_x, tile_.columns);
    if (rows.count * columns.count < tile_.pixels()) std::fill_n(to, tile_.pixels(), Real{0});
    if (rows.count * columns.count == 0) return;
    const Image depth{bias_.depth, kDTypeOf<Real>};
    const Image part = depth.from(tile_.sample, 0, origin_y + int64_t{rows.first} * g.y.stride,
                                  origin_x + int64_t{columns.first} * g.x.stride);
    View view = tile_.view(to, 0, 1);
    view.data =
        view.at<Real>(0, 0, rows.first - tile_.rows.first, columns.first - tile_.columns.first);
    load<Real>(part.every(g.y.stride, g.x.stride), view, {1, 1, rows.count, columns.count});
  }

  const DepthBias& bias_;
  SideTaps taps_;
  int64_t stride_;
  BiasTile tile_{};
  Scratch<Real> centres_, tap_, features_;
};

}  // namespace daconv::cpu
