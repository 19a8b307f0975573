// Loading strips (see plan.h) with the producer warpgroup, and finding pixels in them.
#pragma once

#include "cuda/dense/plan.h"
#include "cuda/mma/engines.cuh"

namespace daconv {

// A run of consecutive pixels. Lines are numbered over (sample, y).
struct Span {
  int pixels, first_line, first_x;

  DACONV_DEVICE Span(const Sweep& sweep, int first_pixel, int count)
      : pixels(count), first_line(first_pixel) {
    first_x = sweep.by_width.peel(first_line);
  }

  // The strip's row for the first tap of the span's pixel number `offset`.
  DACONV_DEVICE int row(const Sweep& sweep, const Strip& strip, int offset) const {
    return offset + sweep.by_width.quotient(first_x + offset) * strip.gap;
  }
};

// Aimed at a span and at the tap in kernel row `row` and column `column`. copy() then loads one
// row's worth of channels, from `channel` on.
template <typename Engine, typename T, int kRowBytes, int kMostPixels>
class StripLoader;

// One TMA instruction walks the padded image.
template <typename T, int kRowBytes, int kMostPixels>
class StripLoader<Sm90, T, kRowBytes, kMostPixels> {
 public:
  DACONV_DEVICE StripLoader(const Sweep& sweep, const Strip& strip, const Phases& phases,
                            const Span& span, int row, int column)
      : strip_(strip) {
    start_.sample = span.first_line;
    start_.y = strip.walk.corner_y + sweep.by_height.peel(start_.sample) * sweep.y.stride;
    start_.x = strip.walk.corner_x + span.first_x * sweep.x.stride;
    shift_y_ = sweep.y.source(phases.y, 0, row) - strip.walk.corner_y;
    shift_x_ = sweep.x.source(phases.x, 0, column) - strip.walk.corner_x;
  }

  DACONV_DEVICE void copy(uint32_t to, const Source& from, int channel, uint32_t barrier) const {
    if (!Sm90::leads()) return;
    ptx::expect_bytes(barrier, strip_.walk.rows * kRowBytes);
    ptx::copy_walk(to, &from.map, channel, start_.x, start_.y, start_.sample, shift_x_, shift_y_,
                   barrier);
  }

 private:
  const Strip& strip_;
  Position start_;
  int shift_y_, shift_x_;
};

// Each lane works out the source of one row in every 128, and hands it to the lanes that copy it.
template <typename T, int kRowBytes, int kMostPixels>
class StripLoader<Sm80, T, kRowBytes, kMostPixels> {
 public:
  DACONV_DEVICE StripLoader(const Sweep& sweep, const Strip& strip, const Phases& phases,
                            const Span& span, int row, int column)
      : rows_(span.row(sweep, strip, span.pixels - 1) + strip.gap + 1) {
    const int own = lane_index() / kCopyRows * kPassRows + first_row_ + lane_index() % kCopyRows;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (round * kWarpgroup + first_row_ >= rows_) break;
      int sample = span.first_x + round * kWarpgroup + own;
      const int x = sweep.x.source(phases.x, strip.by_pitch.peel(sample), column);
      sample += span.first_line;
      const int y = sweep.y.source(phases.y, sweep.by_height.peel(sample), row);
      const bool exists = sample < sweep.batch && sweep.y.inside(y) && sweep.x.inside(x);
      sources_[round] = exists ? sweep.source_pixel(sample, y, x) : -1;
    }
  }

  DACONV_DEVICE void copy(uint32_t to, const Source& from, int channel,
                          uint32_t /*barrier*/) const {
    channel += threadIdx.x % kRowLanes * kPerVector<T>;
    const char* const own = ptx::advanced(from.pixels.data, channel, sizeof(T));
    const int lowest = channel < from.pixels.channels ? 0 : INT32_MAX;
    to += swizzle<kRowBytes>(threadIdx.x * kVectorBytes);
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int left = rows_ - first_row_ - round * kWarpgroup;
      const auto copy_pass = [&](int pass) {
        const int source =
            __shfl_sync(kAllLanes, sources_[round], pass * kCopyRows + lane_index() / kRowLanes);
        ptx::copy_vector(to + (round * kWarpgroup + pass * kPassRows) * kRowBytes,
                         ptx::advanced(own, source, from.pixels.pitch), source >= lowest);
      };
      if (left > kWarpgroup - kPassRows) {
#pragma unroll
        for (int pass = 0; pass < kRowLanes; ++pass) copy_pass(pass);
      } else {
#pragma unroll 2
        for (int pass = 0; pass * kPassRows < left; ++pass) copy_pass(pass);
      }
    }
  }

 private:
  static constexpr int kRowLanes = kRowBytes / kVectorBytes;
  static constexpr int kCopyRows = kWarp / kRowLanes;       // for one instruction of one warp
  static constexpr int kPassRows = kWarpgroup / kRowLanes;  // and of all four
  static constexpr int kRounds = ceil_div(kMostPixels + kStripSlack, kWarpgroup);

  int first_row_ = uniform_warp_index() * kCopyRows;
  int rows_;
  int sources_[kRounds];
};

}  // namespace daconv
