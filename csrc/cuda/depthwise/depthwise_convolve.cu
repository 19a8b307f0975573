// Forward pass and input gradient.
#include "cuda/depthwise/diagonal.cuh"
#include "cuda/kernels.h"

namespace daconv {
namespace {

struct Convolve {
  Stencil stencil;
  DepthwiseFilter filter;
  View target;
  Divider by_slabs, by_phases, by_slab_runs;
  int block_columns;
};

template <typename R, int kTaps>
DACONV_DEVICE void add_taps(typename R::Values (&sums)[kRows], const Convolve& p,
                            const Phases& phases, const Position& top, int channel) {
#pragma unroll
  for (int i = 0; i < kRows * R::kSize; ++i) sums[i / R::kSize][i % R::kSize] = 0;
#pragma unroll 1
  for (int row = 0; row < phases.y.taps; row += kTaps) {
#pragma unroll 1
    for (int column = 0; column < phases.x.taps; ++column) {
      Strand<R, kTaps> strand;
      if (!strand.load(p.stencil, phases, top, channel, row, column)) continue;
#pragma unroll
      for (int r = 0; r < kTaps; ++r) {
        typename R::Values weights;
        R::load_filter(weights, p.filter, p.stencil.sweep.filter_tap(phases, row + r, column),
                       channel);
#pragma unroll
        for (int i = 0; i < kRows * R::kSize; ++i) {
          const int pixel = i / R::kSize;
          const int c = i % R::kSize;
          sums[pixel][c] += weights[c] * strand.factors[r][pixel] * strand.runs[r + pixel][c];
        }
      }
    }
  }
}

template <typename R, int kTaps, bool kDiagonals>
__global__ __launch_bounds__(
    kStencilThreads,
    kStencilBlocks<kDiagonals ? 1 : kTaps>) void depthwise_convolve_kernel(const __grid_constant__
                                                                               Convolve p) {
  using T = typename R::T;
  const Sweep& sweep = p.stencil.sweep;
  int block = blockIdx.x;
  int own_column = threadIdx.x;
  const int run =
      p.by_slabs.peel(block) * p.by_slab_runs.divisor() + p.by_slab_runs.peel(own_column);
  const int channel = run * R::kSize;
  const Phases phases = sweep.phases(p.by_phases.peel(block));
  const Position top = p.stencil.top(block * p.block_columns + own_column);
  const bool exists = top.sample < sweep.batch && channel < p.stencil.channels;
  await_earlier_kernels();

  typename R::Values sums[kRows];
  if constexpr (kDiagonals && kCompilingSm80) {
    const int own = channel < p.stencil.channels ? channel : 0;
    add_by_diagonals<R, kTaps>(sums, p.stencil, p.filter, phases, top, own, exists);
    if (exists && !all_finite(sums)) add_taps<R, 1>(sums, p, phases, top, channel);
  } else if constexpr (!kDiagonals) {
    if (exists) add_taps<R, kTaps>(sums, p, phases, top, channel);
  }
  if (!exists) return;

  typename R::Values bias;
  R::load_filter(bias, p.filter, sweep.taps, channel);
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int c = 0; c < R::kSize; ++c) sums[i][c] += bias[c];
    T* const to = sweep.target<T>(p.target, phases, {top.sample, top.y + i, top.x});
    if (to) R::store(to + channel * p.target.c, p.target.c, p.stencil.channels - channel, sums[i]);
  }
}

template <typename R, int kTaps, bool kDiagonals>
void launch_as(const Gpu& gpu, const Pass& pass, const Sweep& sweep,
               const DepthwiseFilter& filter) {
  constexpr int kWidestSlab = 16;
  const Stencil stencil(sweep, pass.source, pass.taps.table, pass.source_channels);
  const int runs = ceil_div(stencil.channels, R::kSize);
  const int slabs = ceil_div(runs, kDiagonals ? kQuad : (pass.source.c == 1 ? kWidestSlab : 1));
  const int slab_runs = kDiagonals ? kQuad : ceil_div(runs, slabs);
  const int columns = kStencilThreads / slab_runs;
  const Grid grid{int64_t{ceil_div(stencil.columns, columns)} * slabs * sweep.phase_count(),
                  dim3(slab_runs * columns)};
  launch(gpu, depthwise_convolve_kernel<R, kTaps, kDiagonals>, grid,
         Convolve{stencil, filter, pass.target, Divider(slabs), Divider(sweep.phase_count()),
                  Divider(slab_runs), columns});
}

}  // namespace

void depthwise_convolve(const Gpu& gpu, const Pass& pass, const DepthwiseFilter& filter) {
  for (const Sweep& sweep : pass.sweeps) {
    with_stencil<2 * kShortRun>(
        pass.shape, sweep, pass.source, pass.target, [&](auto run, auto taps) {
          using R = decltype(run);
          static constexpr int kTaps = decltype(taps)::value;
          if constexpr (R::kSize > kShortRun && kTaps >= 5) {
            (gpu.runs.sm80 ? launch_as<R, kTaps, true> : launch_as<R, 1, false>)(gpu, pass, sweep,
                                                                                 filter);
          } else {
            launch_as<R, kTaps, false>(gpu, pass, sweep, filter);
          }
        });
  }
}

}  // namespace daconv
