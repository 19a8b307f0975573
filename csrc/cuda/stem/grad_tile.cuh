// A stem's tile of grad_output in shared memory, as the left-hand matrix of the weight gradient:
// outputs by pixels. It is copied as it lies in memory, in planes or pixel after pixel.
#pragma once

#include "cuda/stem/stem.cuh"

namespace daconv {

struct StemGrads {
  View view;  // channels-last or, under kPlanes, with adjacent columns
  int channels;
};

template <typename T, bool kPlanes>
class GradTile {
 public:
  static constexpr int kLanePixels = 2 * kPerWord<T>;  // in one product
  static constexpr int kStepPixels = kQuad * kLanePixels;
  static constexpr int kProducts = kStemColumns / kSlabPixels;

  DACONV_DEVICE GradTile(const Stem& stem, const StemGrads& grads, int first_output)
      : stem_(stem),
        grads_(grads),
        first_output_(first_output),
        memory_(tile_memory() + stem.tiling.patch_bytes) {}

  // The lane's pixel number `index` of a product.
  static DACONV_DEVICE int lane_column(int index) {
    if (kPlanes && sizeof(T) == 2) return 2 * quad_lane() + index % 2 + index / 2 * 8;
    return index * kQuad + quad_lane();
  }

  // The output of the lane's row number `index`, two for each product.
  static DACONV_DEVICE int lane_output(int index) {
    if (kPlanes || sizeof(T) == 2) return index * 8 + quad_index();
    return index / kSize * kPanelSize + own_vector() * kSize + index % kSize;
  }

  // Starts to copy the tile. Outputs and columns that do not exist become zeros.
  DACONV_DEVICE void copy(const Position& tile) const {
#pragma unroll
    for (int done = 0; done < kRowOfTile; done += kStemThreads * kVectorBytes) {
      const int offset = done + threadIdx.x * kVectorBytes;
      auto [exists, from] = source_of(tile, offset);
      uint32_t to = memory_ + swizzle<kRowBytes>(offset);
#pragma unroll 2
      for (int row = 0; row < stem_.rows_of(tile); ++row, from += grads_.view.y, to += kRowOfTile) {
        ptx::copy_vector(to, from, exists);
      }
    }
  }

  // One product's pixels, from `row` and `column` of the tile on.
  DACONV_DEVICE void load(Fragment (&to)[kProducts], int row, int column) const {
    const uint32_t first = memory_ + row * kRowOfTile;
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < kProducts; ++i) {
      if constexpr (kPlanes) {
        const int own = lane % 16 * kRowBytes + column * sizeof(T) + lane / 16 * kVectorBytes;
        ptx::load_matrices(to[i], first + swizzle<kRowBytes>(own) + i * kSlabPixels * kRowBytes);
      } else if constexpr (sizeof(T) == 2) {
        const int pixel = lane / 16 * 8 + lane % 2 * kQuad + lane % 8 / 2;
        const uint32_t own = swizzle<kRowBytes>(pixel * kRowBytes + lane / 8 % 2 * kVectorBytes);
        ptx::load_transposed_matrices(to[i], first + column * kRowBytes + (own ^ i * kStepBytes));
      } else {
        const int half = i % 2;
        const int line = i / 2 * kStemWidth + lane_column(half);
        uint32_t words[kSize];
        ptx::load_vector(words,
                         first + column * kRowBytes +
                             swizzle<kRowBytes>(line * kRowBytes + own_vector() * kVectorBytes));
#pragma unroll
        for (int j = 0; j < kSize; ++j) to[i / 2 * 2 + j / 2][2 * half + j % 2] = words[j];
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kProducts; ++i) to[i / 4][i % 4] = rounded<T>(to[i / 4][i % 4]);
  }

 private:
  static constexpr int kSize = kPerVector<T>;
  static constexpr int kPanelSize = kPanelRowBytes / sizeof(T);
  static constexpr int kRowOfTile = kStemWidth * kStemColumns * sizeof(T);  // in bytes

  // A line is one output's pixels, or one panel of a pixel's outputs.
  static constexpr int kRowBytes = kPlanes ? kStemWidth * sizeof(T) : kPanelRowBytes;

  struct Source {
    bool exists;
    const T* address;
  };

  // For byte `offset` of the row that starts at `at`, before the swizzle.
  DACONV_DEVICE Source source_of(const Position& at, int offset) const {
    const int line = offset / kRowBytes;
    const int along = offset % kRowBytes / sizeof(T);
    const int output = first_output_ + (kPlanes ? line : line / kStemWidth * kPanelSize + along);
    const int x = at.x + (kPlanes ? along : line % kStemWidth);
    return {output < grads_.channels && x < stem_.sweep.x.positions,
            grads_.view.at<T>(at.sample, output, at.y, x)};
  }

  // Adjacent quads read from different halves of the banks.
  static DACONV_DEVICE int own_vector() { return quad_index() % 2 * 4 + quad_index() / 2; }

  const Stem& stem_;
  const StemGrads& grads_;
  int first_output_;
  uint32_t memory_;
};

}  // namespace daconv
