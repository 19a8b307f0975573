// The loops of depthwise layers and pooling.
#pragma once

#include "cpu/simd/register_blocks.h"

namespace daconv::cpu {

template <typename V>
struct StencilBlock {
  using Real = typename V::Real;

  template <int Rows, int Vectors>
  static void run(const Stencil<Real>& args, int row, int lane) {
    const Stencil<Real> s = args;
    const StencilTerms<Real>& t = s.terms;
    V sums[Rows][Vectors];
    for (int i = 0; i < Rows; ++i) {
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] = s.lane_start ? V::load(s.lane_start + lane + int64_t{j} * V::kLanes)
                                  : V::all(s.row_start ? s.row_start[row + i] : 0);
      }
    }
    for (int tap = 0; tap < t.taps; ++tap) {
      const Real* patch = t.patch + t.tap_offsets[tap] + row * t.patch_row + lane;
      V by_lane[Vectors];
      for (int j = 0; j < Vectors; ++j) {
        by_lane[j] = V::load(s.by_lane + tap * s.by_lane_tap + lane + int64_t{j} * V::kLanes);
      }
      for (int i = 0; i < Rows; ++i, patch += t.patch_row) {
        const V by_row = V::all(t.by_row[tap * t.by_row_tap + row + i]);
        for (int j = 0; j < Vectors; ++j) {
          sums[i][j].add_product(by_row * by_lane[j], V::load(patch + int64_t{j} * V::kLanes));
        }
      }
    }
    for (int i = 0; i < Rows; ++i) {
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j].store(s.result + (row + i) * s.result_row + lane + int64_t{j} * V::kLanes);
      }
    }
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

  template <int Taps, int Vectors>
  static void run(const StencilGradient<Real>& args, int tap, int lane) {
    const StencilGradient<Real> s = args;
    const StencilTerms<Real>& t = s.terms;
    V sums[Taps][Vectors];
    for (int i = 0; i < Taps; ++i) {
      for (int j = 0; j < Vectors; ++j) sums[i][j] = V::all(0);
    }
    for (int row = 0; row < t.rows; ++row) {
      V grad[Vectors];
      for (int j = 0; j < Vectors; ++j) {
        grad[j] = V::load(s.grad + row * s.grad_row + lane + int64_t{j} * V::kLanes);
      }
      for (int i = 0; i < Taps; ++i) {
        const Real* patch = t.patch + t.tap_offsets[tap + i] + row * t.patch_row + lane;
        const V by_row = V::all(t.by_row[(tap + i) * t.by_row_tap + row]);
        for (int j = 0; j < Vectors; ++j) {
          sums[i][j].add_product(by_row * grad[j], V::load(patch + int64_t{j} * V::kLanes));
        }
      }
    }
    for (int i = 0; i < Taps; ++i) {
      for (int j = 0; j < Vectors; ++j) {
        Real* result = s.result + (tap + i) * s.result_tap + lane + int64_t{j} * V::kLanes;
        (sums[i][j] + V::load(result)).store(result);
      }
    }
  }
};

template <typename V>
void stencil_gradient(const StencilGradient<typename V::Real>& s) {
  constexpr int kTaps = 3;
  for_each_block<V, StencilGradientBlock<V>, kTaps>(s, s.terms.taps, s.terms.lanes);
}

}  // namespace daconv::cpu
