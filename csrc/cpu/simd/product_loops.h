// The loops of dense layers: weigh the columns, and multiply them.
#pragma once

#include "cpu/simd/register_blocks.h"

namespace daconv::cpu {

template <typename V>
void weigh(const Weighing<typename V::Real>& args) {
  const auto w = args;  // vector stores may alias anything but a local
  for (int tap = 0; tap < w.taps; ++tap) {
    auto* rows = w.columns + int64_t{tap} * w.channels * w.columns_row;
    for (const Piece* next = w.first; next != w.last; ++next) {
      const Piece piece = *next;
      const V weight = V::load(w.weights + tap * w.weights_tap + piece.lane);
      const auto* from = w.patch + w.tap_offsets[tap] + piece.source;
      auto* to = rows + (piece.lane - w.first->lane);
      for (int c = 0; c < w.channels; ++c, from += w.patch_channel, to += w.columns_row) {
        const V column = V::load(from) * weight;
        (piece.skip == 0 ? column : V::splice(V::load(to), column, piece.skip)).store(to);
      }
    }
  }
}

template <typename V>
struct ProductBlock {
  using Real = typename V::Real;

  static constexpr int64_t kLanes = V::kLanes;

  template <int Rows, int Vectors>
  static void run(const Product<Real>& p, int row, int lane) {
    const Real* left = p.left + row * p.left_row;
    const Real* right = p.right + lane;
    Upcoming upcoming = *p.upcoming;
    V sums[Rows][Vectors];
    DACONV_UNROLL for (int i = 0; i < Rows; ++i) {
      DACONV_UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j] = V::all(0);
    }
    for (const Real* end = left + p.inner * p.left_inner; left != end;
         left += p.left_inner, right += p.right_inner) {
      upcoming.fetch_one();
      V vectors[Vectors];
      DACONV_UNROLL for (int j = 0; j < Vectors; ++j) vectors[j] = V::load(right + j * kLanes);
      DACONV_UNROLL for (int i = 0; i < Rows; ++i) {
        const V factor = V::all(left[i * p.left_row]);
        DACONV_UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j].add_product(factor, vectors[j]);
      }
    }
    // Adding the start last keeps rounding small over many calls.
    const Real* start = p.row_start;
    const int64_t stride = p.result_row;
    Real* result = p.result + row * stride + lane;
    DACONV_UNROLL for (int i = 0; i < Rows; ++i) {
      DACONV_UNROLL for (int j = 0; j < Vectors; ++j) {
        Real* to = result + i * stride + j * kLanes;
        (sums[i][j] + (start ? V::all(start[row + i]) : V::load(to))).store(to);
      }
    }
    p.upcoming->next = upcoming.next;
  }
};

template <typename V>
void multiply(const Product<typename V::Real>& p) {
  constexpr int kRows = 6;
  for_each_block<V, ProductBlock<V>, kRows>(p, p.rows, p.lanes);
}

}  // namespace daconv::cpu
