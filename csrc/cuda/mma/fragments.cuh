// Tensor-core operands in registers.
//
// A slab is the 16 rows of one warp's product. Lane (g, q) = (lane / 4, lane % 4) holds rows g and
// g + 8, which stand for pixels 2g and 2g + 1, so that NCHW results leave in pairs. The filter's
// columns are packed in the order that gives each lane a whole vector of adjacent channels.
#pragma once

#include "cuda/layout/pixels.h"
#include "cuda/layout/target.h"
#include "cuda/mma/shapes.h"
#include "cuda/ptx/global.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/runtime/device.cuh"

namespace daconv {

constexpr int kQuad = 4;        // lanes that share a row
constexpr int kStepBytes = 32;  // the inner size of one product

template <typename T>
constexpr int kPerWord = 4 / static_cast<int>(sizeof(T));

// Word `2 * half + row` holds the first or second 16 bytes of row g or g + 8.
using Fragment = uint32_t[4];

DACONV_DEVICE int quad_index() { return lane_index() / kQuad; }
DACONV_DEVICE int quad_lane() { return lane_index() % kQuad; }

// The slab's pixel for row `quad` + 8 * `row`. The upper quads swap theirs, or ldmatrix would meet
// each bank twice.
DACONV_DEVICE int slab_pixel(int quad, int row) { return 2 * quad + (row ^ quad / 4); }
DACONV_DEVICE int own_pixel(int row) { return slab_pixel(quad_index(), row); }
DACONV_DEVICE bool swaps_pixels() { return own_pixel(0) % 2 == 1; }

// Writes the values of the lane's two rows to adjacent pixels.
template <typename T>
DACONV_DEVICE void store_pixel_pair(T* even, const float (&rows)[2]) {
  const bool swapped = swaps_pixels();
  const float ordered[2] = {swapped ? rows[1] : rows[0], swapped ? rows[0] : rows[1]};
  store_vector(even, ordered);
}

DACONV_DEVICE const char* pixel_at(const Pixels& pixels, int pixel) {
  return ptx::advanced(pixels.data, pixel, pixels.pitch);
}

// Tap weights for the elements of one word. TF32 has only the first.
template <typename T>
DACONV_DEVICE uint32_t factor_word(float first, float second) {
  if constexpr (sizeof(T) == 2) {
    return narrow_pair<T>(first, second);
  } else {
    return __float_as_uint(first);
  }
}

template <typename T>
DACONV_DEVICE uint32_t scaled(uint32_t word, uint32_t factors) {
  if constexpr (sizeof(T) == 2) {
    using Pair = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;
    return bits_as<uint32_t>(__hmul2(bits_as<Pair>(word), bits_as<Pair>(factors)));
  } else {
    return ptx::round_to_tf32(__uint_as_float(word) * __uint_as_float(factors));
  }
}

template <typename T>
DACONV_DEVICE uint32_t rounded(uint32_t word) {
  return sizeof(T) == 2 ? word : ptx::round_to_tf32(__uint_as_float(word));
}

// A lane's vector fills its part of `row` in two fragments, for a filter whose inner axis is packed
// in vector order.
DACONV_DEVICE void spread(const Words& vector, int row, Fragment* two_steps) {
#pragma unroll
  for (int word = 0; word < 4; ++word) two_steps[word / 2][2 * (word % 2) + row] = vector.at[word];
}

// Between such a vector order and the products' inner index, in either direction.
template <typename T>
DACONV_DEVICE int inner_in_vector_order(int index) {
  const int word = index / kPerWord<T>;
  return (word / 16 * 16 + word % 4 * 4 + word / 4 % 4) * kPerWord<T> + index % kPerWord<T>;
}

// The channel behind column `index` of a product: lane q gets the q-th vector of each four.
template <typename T>
DACONV_DEVICE int column_in_vector_order(int index) {
  constexpr int kSpan = kQuad * kPerVector<T>;
  return index / kSpan * kSpan + index % 8 / 2 * kPerVector<T> + index % kSpan / 8 * 2 + index % 2;
}

// In a stem, a lane's vector holds this many taps.
template <typename T>
constexpr int kLaneTaps = kPerVector<T> / kStemChannels;

// Channels `first` to `end` of the slab's pixels, straight from global memory. The rest is zero.
template <typename T, int kSteps>
DACONV_DEVICE void load_slab(Fragment (&slab)[kSteps], const Pixels& from, int first_pixel,
                             int pixels, int first, int end) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int pixel = first_pixel + own_pixel(row);
#pragma unroll
    for (int step = 0; step < kSteps; step += 2) {
      const int channel = first + (step / 2 * kQuad + quad_lane()) * kPerVector<T>;
      const char* const address = pixel_at(from, pixel) + channel * sizeof(T);
      spread(ptx::load_if<Words>(pixel < pixels && channel < end, address), row, slab + step);
    }
  }
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) slab[i / 4][i % 4] = rounded<T>(slab[i / 4][i % 4]);
}

// Where a lane's accumulators keep element `index` of its vector number `vector`.
template <typename T>
DACONV_DEVICE constexpr int sum_index(int vector, int index, int row) {
  return (vector * kPerVector<T> + index) / 2 * 4 + 2 * row + index % 2;
}

// Adds the bias from element `first` on. From `end` on, that is 0.
template <typename T, int kSlabs, int kCount>
DACONV_DEVICE void add_bias(float (&sums)[kSlabs][kCount], const void* bias, int first, int end) {
  constexpr int kSize = kPerVector<T>;
#pragma unroll
  for (int vector = 0; vector < kCount / 2 / kSize; ++vector) {
    const int own = first + (vector * kQuad + quad_lane()) * kSize;
    const Words words = ptx::load_if<Words>(own < end, static_cast<const T*>(bias) + own);
#pragma unroll
    for (int i = 0; i < 2 * kSize * kSlabs; ++i) {
      sums[i / 2 / kSize][sum_index<T>(vector, i / 2 % kSize, i % 2)] +=
          unpack<T>(words.at, i / 2 % kSize);
    }
  }
}

template <int kSlabs, int kCount>
DACONV_DEVICE bool all_finite(const float (&sums)[kSlabs][kCount]) {
  float zeros[4] = {};
#pragma unroll
  for (int i = 0; i < kSlabs * kCount; ++i) zeros[i % 4] += 0.F * sums[i / kCount][i % kCount];
  return zeros[0] + zeros[1] + zeros[2] + zeros[3] == 0.F;
}

// Writes a slab's first `channels` columns. `rows` point at each pixel's first one, or are null.
template <typename T, int kCount>
DACONV_DEVICE void store_slab(const float (&sums)[kCount], const Target& target,
                              T* const (&rows)[2], int channels) {
  constexpr int kSize = kPerVector<T>;
  constexpr int kVectors = kCount / 2 / kSize;
  const int own = quad_lane() * kSize;
  if (target.stores == Stores::kChannelVectors) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
#pragma unroll
      for (int vector = 0; vector < kVectors; ++vector) {
        float values[kSize];
#pragma unroll
        for (int i = 0; i < kSize; ++i) values[i] = sums[sum_index<T>(vector, i, row)];
        const int channel = own + vector * kQuad * kSize;
        if (rows[row] && channel < channels) store_vector(rows[row] + channel, values);
      }
    }
    return;
  }
  const auto for_each_channel = [&](const auto& store) {
    int64_t offset = own * target.view.c;
#pragma unroll
    for (int vector = 0; vector < kVectors;
         ++vector, offset += (kQuad - 1) * kSize * target.view.c) {
#pragma unroll
      for (int i = 0; i < kSize; ++i, offset += target.view.c) {
        const float pair[2] = {sums[sum_index<T>(vector, i, 0)], sums[sum_index<T>(vector, i, 1)]};
        if (vector * kQuad * kSize + i < channels - own) store(offset, pair);
      }
    }
  };
  if (target.stores == Stores::kSingles) {
    for_each_channel([&](int64_t offset, const float (&pair)[2]) {
      if (rows[0]) rows[0][offset] = narrow<T>(pair[0]);
      if (rows[1]) rows[1][offset] = narrow<T>(pair[1]);
    });
  } else if (rows[0]) {
    T* const even = swaps_pixels() ? rows[1] : rows[0];
    for_each_channel(
        [&](int64_t offset, const float (&pair)[2]) { store_pixel_pair(even + offset, pair); });
  }
}

// Writes a warp's slabs, which start at `first_pixel`, to channels `first` to `end`.
template <typename T, int kSlabs, int kCount>
DACONV_DEVICE void store_slabs(const float (&sums)[kSlabs][kCount], const Target& target,
                               const Sweep& sweep, const Phases& phases, int first_pixel, int first,
                               int end) {
  View view = target.view;
  view.data = view.at<T>(0, first, 0, 0);
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
    T* rows[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      int pixel = first_pixel + slab * kSlabPixels + own_pixel(row);
      if (target.in_order) {
        const int within = target.by_area.peel(pixel);
        rows[row] = pixel < sweep.batch ? view.at<T>(pixel, 0, 0, within) : nullptr;
      } else {
        rows[row] = sweep.target<T>(view, phases, sweep.locate(pixel));
      }
    }
    store_slab(sums[slab], target, rows, end - first);
  }
}

}  // namespace daconv
