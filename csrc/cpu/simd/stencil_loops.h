// The loops of depthwise layers and pooling.
#pragma once

#include "cpu/simd/register_blocks.h"

namespace daconv::cpu {

// Read in place, the table has more streams than the processor's own prefetcher follows.
constexpr int kTableLead = 48;

template <typename V>
struct StencilBlock {
  using Real = typename V::Real;
  static constexpr int64_t kLanes = V::kLanes;

  template <int Rows, int Vectors>
  static void run(const Stencil<Real>& s, int row, int lane) {
    const StencilTerms<Real>& t = s.terms;
    Upcoming upcoming = *s.upcoming;
    V sums[Rows][Vectors];
    DACONV_UNROLL for (int i = 0; i < Rows; ++i) {
      DACONV_UNROLL for (int j = 0; j < Vectors; ++j) {
        const Real* start = s.lane_start ? s.lane_start : s.result + (row + i) * s.result_row;
        sums[i][j] =
            s.row_start ? V::all(s.row_start[row + i]) : V::load(start + lane + j * kLanes);
      }
    }
    const Real* first_source = t.source + row * t.source_row + lane;
    const Real* first_by_row = t.by_row + row;
    const Real* first_by_lane = s.by_lane + lane;
    for (const StencilTap* tap = t.taps; tap != t.taps + t.tap_count; ++tap) {
      const Real* source = first_source + tap->source;
      const Real* by_rows = first_by_row + tap->by_row;
      const Real* by_lanes = first_by_lane + tap->index * s.by_lane_tap;
      upcoming.fetch_one();
      prefetch(by_rows + kTableLead);
      V by_lane[Vectors];
      DACONV_UNROLL for (int j = 0; j < Vectors; ++j) by_lane[j] = V::load(by_lanes + j * kLanes);
      DACONV_UNROLL for (int i = 0; i < Rows; ++i, source += t.source_row) {
        const V by_row = V::all(by_rows[i]);
        DACONV_UNROLL for (int j = 0; j < Vectors; ++j) {
          sums[i][j].add_product(by_row * by_lane[j], V::load(source + j * kLanes));
        }
      }
    }
    const int64_t stride = s.result_row;
    Real* result = s.result + row * stride + lane;
    DACONV_UNROLL for (int i = 0; i < Rows; ++i) {
      DACONV_UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j].store(result + i * stride +
                                                                       j * kLanes);
    }
    s.upcoming->next = upcoming.next;
  }
};

template <typename V>
void stencil(const Stencil<typename V::Real>& s) {
  constexpr int kRows = 4;
  for_each_block<V, StencilBlock<V>, kRows>(s, s.terms.rows, s.terms.lanes);
}

// A block's rows are taps.
template <typename V>
struct StencilGradientBlock {
  using Real = typename V::Real;
  static constexpr int64_t kLanes = V::kLanes;

  template <int Taps, int Vectors>
  static void run(const StencilGradient<Real>& s, int first_tap, int lane) {
    const StencilTerms<Real>& t = s.terms;
    const StencilTap* taps = t.taps + first_tap;
    Upcoming upcoming = *s.upcoming;
    V sums[Taps][Vectors];
    DACONV_UNROLL for (int i = 0; i < Taps; ++i) {
      DACONV_UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j] = V::all(0);
    }
    for (int row = 0; row < t.rows; ++row) {
      upcoming.fetch_one();
      V grad[Vectors];
      DACONV_UNROLL for (int j = 0; j < Vectors; ++j) {
        grad[j] = V::load(s.grad + row * s.grad_row + lane + j * kLanes);
      }
      DACONV_UNROLL for (int i = 0; i < Taps; ++i) {
        const Real* source = t.source + taps[i].source + row * t.source_row + lane;
        const V by_row = V::all(t.by_row[taps[i].by_row + row]);
        DACONV_UNROLL for (int j = 0; j < Vectors; ++j) {
          sums[i][j].add_product(by_row * grad[j], V::load(source + j * kLanes));
        }
      }
    }
    DACONV_UNROLL for (int i = 0; i < Taps; ++i) {
      Real* result = s.result + taps[i].index * s.result_tap + lane;
      DACONV_UNROLL for (int j = 0; j < Vectors; ++j) {
        (sums[i][j] + V::load(result + j * kLanes)).store(result + j * kLanes);
      }
    }
    s.upcoming->next = upcoming.next;
  }
};

template <typename V>
void stencil_gradient(const StencilGradient<typename V::Real>& s) {
  constexpr int kTaps = 3;
  for_each_block<V, StencilGradientBlock<V>, kTaps>(s, s.terms.tap_count, s.terms.lanes);
}

}  // namespace daconv::cpu
