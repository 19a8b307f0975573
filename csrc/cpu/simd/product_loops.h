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

  template <int Rows, int Vectors>
  static void run(const Product<Real>& args, int row, int lane) {
    const Product<Real> p = args;
    const Real* left = p.left + row / kBlockRows * p.left_block;
    const Real* right = p.right + lane;
    V sums[Rows][Vectors];
    for (int i = 0; i < Rows; ++i) {
      for (int j = 0; j < Vectors; ++j) sums[i][j] = V::all(0);
    }
    for (int k = 0; k < p.depth; ++k, left += p.left_depth, right += p.right_depth) {
      V vectors[Vectors];
      for (int j = 0; j < Vectors; ++j) vectors[j] = V::load(right + int64_t{j} * V::kLanes);
      for (int i = 0; i < Rows; ++i) {
        const V factor = V::all(left[i * p.left_row]);
        for (int j = 0; j < Vectors; ++j) sums[i][j].add_product(factor, vectors[j]);
      }
    }
    // Adding the start last keeps rounding small over many calls.
    for (int i = 0; i < Rows; ++i) {
      for (int j = 0; j < Vectors; ++j) {
        Real* result = p.result + (row + i) * p.result_row + lane + int64_t{j} * V::kLanes;
        (sums[i][j] + (p.row_start ? V::all(p.row_start[row + i]) : V::load(result))).store(result);
      }
    }
  }
};

template <typename V>
void multiply(const Product<typename V::Real>& p) {
  for_each_block<V, ProductBlock<V>, kBlockRows>(p, p.rows, p.lanes);
}

}  // namespace daconv::cpu
