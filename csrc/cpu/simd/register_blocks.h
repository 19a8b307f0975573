// Covers a matrix with blocks whose size is known at compile time, so that they live in registers.
#pragma once

#include "cpu/simd/kernels.h"

namespace daconv::cpu {

template <typename Block, int Rows, int Vectors, typename Args>
void run_block(const Args& args, int row, int lane, [[maybe_unused]] int rows,
               [[maybe_unused]] int vectors) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return run_block<Block, Rows - 1, Vectors>(args, row, lane, rows, vectors);
  }
  if constexpr (Vectors > 1) {
    if (vectors < Vectors)
      return run_block<Block, Rows, Vectors - 1>(args, row, lane, rows, vectors);
  }
  Block::template run<Rows, Vectors>(args, row, lane);
}

// Rows vary fastest, so what the blocks of one set of lanes share stays in the first-level cache.
template <typename V, typename Block, int Rows, typename Args>
void for_each_block(const Args& args, int rows, int lanes) {
  for (int lane = 0, vectors = 0; lane < lanes; lane += vectors * V::kLanes) {
    // Two blocks of middle width are quicker than a full and a narrow one.
    const int left = ceil_div(lanes - lane, V::kLanes);
    vectors = left <= V::kBlockVectors ? left : std::min(ceil_div(left, 2), +V::kBlockVectors);
    for (int row = 0; row < rows; row += Rows) {
      run_block<Block, Rows, V::kBlockVectors>(args, row, lane, rows - row, vectors);
    }
  }
}

}  // namespace daconv::cpu
