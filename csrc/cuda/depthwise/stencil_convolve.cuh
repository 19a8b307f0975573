// Forward pass and input gradient.
#pragma once

#include <algorithm>
#include <bit>

#include "cuda/depthwise/diagonal.cuh"

namespace daconv {

enum class Products : std::uint8_t { kWeightless, kWeighted, kDiagonal };

struct StencilConvolve {
  Stencil stencil;
  DepthwiseFilter filter;
  Subpixels target;
  Divider by_slabs, by_phases, by_slab_runs, by_group_runs;
  int block_columns, runs;
  // Backward, adjacent lanes share a column's subpixels out.
  Divider by_shares;
  int subpixels, subpixel_step;
};

template <typename R, int kTaps, bool kWeighted>
DACONV_DEVICE void add_taps(typename R::Values (&sums)[kRows], const StencilConvolve& p,
                            const Phases& phases, const Column& top, const Channels& channels) {
#pragma unroll 1
  for (int row = 0; row < phases.y.taps; row += kTaps) {
#pragma unroll 1
    for (int column = 0; column < phases.x.taps; ++column) {
      Strand<R, kTaps, kWeighted> strand;
      if (!strand.load(p.stencil, phases, top, channels, row, column)) continue;
#pragma unroll
      for (int r = 0; r < kTaps; ++r) {
        const auto weights = R::template weights<kWeighted>(
            p.filter, p.stencil.sweep.filter_tap(phases, row + r, column), channels.first);
#pragma unroll
        for (int i = 0; i < kRows * R::kSize; ++i) {
          const int pixel = i / R::kSize;
          const int c = i % R::kSize;
          sums[pixel][c] += weights.at[c] * strand.factors[r][pixel] * strand.runs[r + pixel][c];
        }
      }
    }
  }
}

template <typename R, int kTaps, Products kProducts>
DACONV_DEVICE void add_window(typename R::Values (&sums)[kRows], const StencilConvolve& p,
                              const Phases& phases, Column top, Channels channels, bool exists) {
  if constexpr (kProducts == Products::kWeightless) {
#pragma unroll 1
    for (; exists && top.subpixel < p.subpixels; top.subpixel += p.subpixel_step) {
      add_taps<R, kTaps, false>(sums, p, phases, top, channels);
    }
    sum_over_lanes(sums, 1, p.by_shares.divisor());
  } else if constexpr (kProducts == Products::kWeighted) {
    if (exists) add_taps<R, kTaps, true>(sums, p, phases, top, channels);
  } else if constexpr (kCompilingSm80) {
    if (channels.count <= 0) channels.first = 0;
    add_by_diagonals<R, kTaps>(sums, p.stencil, p.filter, phases, top, channels, exists);
    if (!exists || all_finite(sums)) return;
#pragma unroll
    for (int i = 0; i < kRows * R::kSize; ++i) sums[i / R::kSize][i % R::kSize] = 0;
    add_taps<R, 1, true>(sums, p, phases, top, channels);
  }
}

template <typename R, int kTaps, Products kProducts>
constexpr int kConvolveBlocks = kStencilBlocks < R,
              kProducts == Products::kDiagonal ? 1 : kTaps > ;

template <typename R, int kTaps, Products kProducts>
__global__ __launch_bounds__(
    kStencilThreads,
    kConvolveBlocks<R, kTaps, kProducts>) void stencil_convolve_kernel(const __grid_constant__
                                                                           StencilConvolve p) {
  using T = typename R::T;
  static constexpr bool kWeighted = kProducts != Products::kWeightless;
  const Sweep& sweep = p.stencil.sweep;
  int block = blockIdx.x;
  int own_column = threadIdx.x;
  const int share = kWeighted ? 0 : p.by_shares.peel(own_column);
  const int run =
      p.by_slabs.peel(block) * p.by_slab_runs.divisor() + p.by_slab_runs.peel(own_column);
  int group = kWeighted ? 0 : run;
  const int within = (kWeighted ? run : p.by_group_runs.peel(group)) * R::kSize;
  const Channels channels{group * p.stencil.group_channels + within,
                          p.stencil.group_channels - within, group};
  const Phases phases = sweep.phases(p.by_phases.peel(block));
  Column top = p.stencil.top<kWeighted>(block * p.block_columns + own_column);
  top.subpixel += share;
  const bool exists = top.sample < sweep.batch && run < p.runs;
  await_earlier_kernels();

  typename R::Values sums[kRows] = {};
  add_window<R, kTaps, kProducts>(sums, p, phases, top, channels, exists);
  if (!exists || share > 0) return;

  if constexpr (kWeighted) {
    const auto bias = R::template weights<true>(p.filter, sweep.taps, channels.first);
#pragma unroll
    for (int i = 0; i < kRows * R::kSize; ++i)
      sums[i / R::kSize][i % R::kSize] += bias.at[i % R::kSize];
  }
  const Position first{top.sample, sweep.y.target(phases.y, top.y),
                       sweep.x.target(phases.x, top.x)};
  if (first.x >= sweep.x.target_size) return;
  T* to = p.target.at<T>(first, channels.first, kWeighted ? 0 : top.subpixel);
#pragma unroll
  for (int i = 0; i < kRows; ++i, to += sweep.y.target_step * p.target.view.y) {
    if (first.y + int64_t{i} * sweep.y.target_step >= sweep.y.target_size) break;
    R::store(to, p.target.view.c, channels.count, sums[i]);
  }
}

// How many runs adjacent lanes take. Lanes go along the axis in which memory is contiguous, and
// along both where the source and the table disagree.
inline int widest_slab(const Pass& pass, int group_runs) {
  constexpr int kWidest = 16, kBoth = 4;
  const TableStrides& table = pass.taps.strides;
  if (pass.source.c != 1) return table.x > 2 && group_runs > 1 ? kBoth : 1;
  const bool planar_groups = pass.shape.table_groups > 1 && table.group > table.x;
  return planar_groups && group_runs < kBoth ? kBoth : kWidest;
}

template <typename R, int kTaps, Products kProducts>
void launch_stencil(const Gpu& gpu, const Pass& pass, const Sweep& sweep,
                    const DepthwiseFilter& filter) {
  static constexpr int kMostShares = 16;
  static constexpr bool kDiagonal = kProducts == Products::kDiagonal;
  const ConvShape& shape = pass.shape;
  const Stencil stencil(shape, sweep, pass.source,
                        Table(shape, pass.taps.table, pass.taps.strides));
  const int group_runs = ceil_div(shape.table_channels(), R::kSize);
  const int runs = group_runs * shape.table_groups;
  const int slabs = ceil_div(runs, kDiagonal ? kQuad : widest_slab(pass, group_runs));
  const int slab_runs = kDiagonal ? kQuad : ceil_div(runs, slabs);
  const int subpixels = shape.upsample * shape.upsample;
  const auto shares = static_cast<int>(std::bit_floor<unsigned>(
      sweep.backward && slab_runs == 1 ? std::min(subpixels, kMostShares) : 1));
  const int columns = kStencilThreads / slab_runs / shares;
  const Grid grid{int64_t{ceil_div(stencil.columns, columns)} * slabs * sweep.phase_count(),
                  dim3(shares * slab_runs * columns)};
  launch(gpu, stencil_convolve_kernel<R, kTaps, kProducts>, grid,
         StencilConvolve{
             stencil, filter, Subpixels(pass.target, sweep.backward ? 1 : shape.upsample),
             Divider(slabs), Divider(sweep.phase_count()), Divider(slab_runs), Divider(group_runs),
             columns, runs, Divider(shares), subpixels, sweep.backward ? shares : subpixels});
}

}  // namespace daconv
