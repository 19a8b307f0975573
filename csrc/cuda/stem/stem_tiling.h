// A stem's block takes a tile of output pixels, one row for each warp. It keeps the patch of input
// under that tile in shared memory, and behind it the other operand: a column tile of the filter
// or, for the weight gradient, the tile of grad_output.
#pragma once

#include "cuda/mma/shapes.h"

namespace daconv {

constexpr int kStemColumns = 64;  // output channels
constexpr int kStemSlabs = 2;
constexpr int kStemWidth = kStemSlabs * kSlabPixels;
constexpr int kStemWarps = 8;
constexpr int kStemChunkBytes = kStemColumns * row_bytes(Family::kSm80);

constexpr int kMostStemTaps = 256;  // each has an entry in front of the patch

struct StemTiling {
  int rows;  // 0 if not even one fits
  int patch_width, patch_size, patch_bytes, operand_bytes;
};

// The operand takes `fixed_bytes`, and `line_bytes` for each row of the tile.
inline StemTiling stem_tiling(const ConvShape& shape, int64_t fixed_bytes, int line_bytes) {
  static constexpr int kBudget = shared_budget(Family::kSm80);
  const auto reach = [](const Axis& axis, int64_t windows) {
    const int64_t pixels = (windows - 1) * axis.stride + int64_t{axis.kernel - 1} * axis.dilation;
    return pixels < kBudget ? pixels + 1 : kBudget;
  };
  const Geometry& g = shape.geometry;
  const int slot_bytes = kStemChannels * element_bytes(shape.dtype) + kWordBytes;  // with depth
  const int64_t width = reach(g.x, kStemWidth);
  for (int rows = kStemWarps; rows > 0 && g.taps() < kMostStemTaps; rows /= 2) {
    const int64_t size = reach(g.y, rows) * width;
    const int64_t bytes = round_up<int64_t>(
        int64_t{kMostStemTaps} * kWordBytes + (size + 1) * slot_bytes, kTileAlignment);
    const int64_t operand_bytes = fixed_bytes + int64_t{rows} * line_bytes;
    if (bytes + operand_bytes > kBudget) continue;
    return {rows, static_cast<int>(width), static_cast<int>(size), static_cast<int>(bytes),
            static_cast<int>(operand_bytes)};
  }
  return {};
}

inline StemTiling stem_tiling_with_filter(const ConvShape& shape) {
  const int64_t inner = int64_t{shape.geometry.taps()} * kStemChannels * element_bytes(shape.dtype);
  return stem_tiling(shape, ceil_div<int64_t>(inner, row_bytes(Family::kSm80)) * kStemChunkBytes,
                     0);
}

inline StemTiling stem_tiling_with_grads(const ConvShape& shape) {
  return stem_tiling(shape, 0, kStemWidth * kStemColumns * element_bytes(shape.dtype));
}

}  // namespace daconv
