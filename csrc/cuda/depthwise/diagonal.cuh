// Large 16-bit depthwise kernels are bound by arithmetic, so they go to the tensor cores: a product
// with a diagonal matrix does a lane's multiply-adds for two channels, two pixels and two taps.
//
// The lanes of a quad take four adjacent runs, and the whole warp has to take part. Zero times NaN
// is NaN, so the caller has to work out again whatever does not come out finite.
#pragma once

#include "cuda/depthwise/depthwise.cuh"
#include "cuda/mma/fragments.cuh"

namespace daconv {

template <typename R, int kTaps>
DACONV_DEVICE void add_by_diagonals(typename R::Values (&sums)[kRows], const Stencil& stencil,
                                    const DepthwiseFilter& filter, const Phases& phases,
                                    const Column& top, const Channels& channels, bool exists) {
  using T = typename R::T;
  const uint32_t diagonal = quad_index() / 2 == quad_lane() ? 0xffffU << quad_index() % 2 * 16 : 0;
  const T* const narrow_rows = static_cast<const T*>(filter.narrow_rows) + channels.first;
  float products[kRows / 2][4][4] = {};
#pragma unroll 1
  for (int row = 0; row < phases.y.taps; row += kTaps) {
#pragma unroll 1
    for (int column = 0; column < phases.x.taps; ++column) {
      Strand<R, kTaps, true> strand;
      if (!exists || !strand.load(stencil, phases, top, channels, row, column)) strand = {};
#pragma unroll
      for (int r = 0; r < kTaps; r += 2) {
        Words weights[2] = {};
        Fragment sources[kRows / 2][4] = {};
#pragma unroll
        for (int half = 0; half < 2 && r + half < kTaps; ++half) {
          const int tap = stencil.sweep.filter_tap(phases, row + r + half, column);
          weights[half] = load_words(ptx::advanced(narrow_rows, tap * filter.pitch));
#pragma unroll
          for (int i = 0; i < 4 * kRows; ++i) {
            const int pixel = i / 4;
            const float factor = strand.factors[r + half][pixel];
            sources[pixel / 2][i % 4][2 * half + pixel % 2] = scaled<T>(
                strand.runs[r + half + pixel].raw.at[i % 4], factor_word<T>(factor, factor));
          }
        }
#pragma unroll
        for (int i = 0; i < 2 * kRows; ++i) {
          ptx::mma<T>(products[i / 4][i % 4], sources[i / 4][i % 4],
                      weights[0].at[i % 4] & diagonal, weights[1].at[i % 4] & diagonal);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kRows * R::kSize; ++i) {
    const int pixel = i / R::kSize;
    const int c = i % R::kSize;
    sums[pixel][c] = products[pixel / 2][c / 2][pixel % 2 * 2 + c % 2];
  }
}

}  // namespace daconv
