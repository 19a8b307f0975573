// Forward pass and input gradient. A thread takes one run of channels in a column of kRows pixels.
#include <algorithm>

#include "cuda/depthwise/depthwise.cuh"
#include "cuda/kernels.h"

namespace daconv {
namespace {

constexpr int kRows = 4;

struct Stencil {
  Sweep sweep;
  View source, weight, target;
  const void* table;
  const void* bias;
  int channels;
  Divider by_slabs, by_phases, by_bands, by_kernel_width, by_taps;
};

template <typename R, bool kFiltered>
DACONV_DEVICE void add_kernel_row(typename R::Values (&sums)[kRows], const Stencil& p,
                                  const Phases& phases, const Position& top, int channel, int row) {
  using T = typename R::T;
  const Sweep& sweep = p.sweep;
  const Site first = sweep.site(phases, top, row, 0);
  const T* sources[kRows];
  const Real<T>* tables[kRows];
  bool rows_inside[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const int y = first.y + i * sweep.y.stride;
    rows_inside[i] = top.y + i < sweep.y.positions && sweep.y.inside(y);
    sources[i] = p.source.at<T>(top.sample, channel, y, first.x);
    tables[i] = static_cast<const Real<T>*>(p.table) + first.table + i * sweep.x.table_size;
  }

  int tap = sweep.filter_tap(phases, row, 0);
  int x = first.x;
#pragma unroll 1
  for (int column = 0; column < phases.x.taps; ++column) {
    R runs[kRows];
    Real<T> factors[kRows];
    bool inside[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      inside[i] = rows_inside[i] && sweep.x.inside(x);
      if (inside[i]) {
        runs[i].load(sources[i], p.source.c, p.channels - channel);
        factors[i] = *tables[i];
      }
      sources[i] += sweep.x.step * p.source.x;
      tables[i] += sweep.table_step();
    }
    typename R::Values weights;
    if constexpr (kFiltered) SharedWeights<R>::load(weights, tap);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (!inside[i]) continue;
#pragma unroll
      for (int c = 0; c < R::kSize; ++c) {
        sums[i][c] += (kFiltered ? weights[c] * factors[i] : factors[i]) * runs[i][c];
      }
    }
    tap += sweep.x.tap_step;
    x += sweep.x.step;
  }
}

template <typename R, bool kFiltered>
__global__ __launch_bounds__(kBlock) void depthwise_convolve_kernel(
    const __grid_constant__ Stencil p) {
  using T = typename R::T;
  await_earlier_kernels();
  const Sweep& sweep = p.sweep;
  int block = blockIdx.x;
  const int first_channel = p.by_slabs.peel(block) * blockDim.x * R::kSize;
  const Phases phases = sweep.phases(p.by_phases.peel(block));
  if constexpr (kFiltered) {
    SharedWeights<R>::stage(p.weight, p.by_kernel_width, first_channel, p.channels, 0, p.by_taps);
  }
  const int channel = first_channel + threadIdx.x * R::kSize;
  Position top{static_cast<int>(block * blockDim.y + threadIdx.y), 0, 0};
  top.x = sweep.by_width.peel(top.sample);
  top.y = p.by_bands.peel(top.sample) * kRows;
  if (top.sample >= sweep.batch || channel >= p.channels) return;

  typename R::Values sums[kRows];
#pragma unroll
  for (int c = 0; c < R::kSize; ++c) {
    const bool biased = p.bias && channel + c < p.channels;
    const Real<T> bias = biased ? widen(static_cast<const T*>(p.bias)[channel + c]) : 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) sums[i][c] = bias;
  }
#pragma unroll 1
  for (int row = 0; row < phases.y.taps; ++row) {
    add_kernel_row<R, kFiltered>(sums, p, phases, top, channel, row);
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    T* const to = sweep.target<T>(p.target, phases, {top.sample, top.y + i, top.x});
    if (to) R::store(to + channel * p.target.c, p.target.c, p.channels - channel, sums[i]);
  }
}

template <typename R>
void launch_as(const Gpu& gpu, const Pass& pass, const Sweep& sweep) {
  constexpr int kWidestSlab = 16;
  constexpr int kMostSharedBytes = 48 * 1024;
  const int taps = pass.weight.data ? sweep.taps : 0;
  const int runs = ceil_div(pass.source_channels, R::kSize);
  int widest = pass.source.c == 1 ? kWidestSlab : 1;
  while (widest > 1 && SharedWeights<R>::bytes(widest, taps) > kMostSharedBytes) widest /= 2;
  const int slabs = ceil_div(runs, widest);
  const int width = ceil_div(runs, slabs);
  const int height = kBlock / width;
  const int bands = ceil_div(sweep.y.positions, kRows);
  const int pixel_blocks = ceil_div(sweep.batch * bands * sweep.x.positions, height);
  const Stencil params{sweep,
                       pass.source,
                       pass.weight,
                       pass.target,
                       pass.table,
                       pass.bias,
                       pass.source_channels,
                       Divider(slabs),
                       Divider(sweep.phase_count()),
                       Divider(bands),
                       Divider(sweep.kernel_width),
                       Divider(sweep.taps)};
  launch(gpu, taps > 0 ? depthwise_convolve_kernel<R, true> : depthwise_convolve_kernel<R, false>,
         {int64_t{pixel_blocks} * slabs * sweep.phase_count(), dim3(width, height),
          SharedWeights<R>::bytes(width, taps)},
         params);
}

}  // namespace

void depthwise_convolve(const Gpu& gpu, const Pass& pass) {
  const ConvShape& shape = pass.shape;
  for (const Sweep& sweep : pass.sweeps) {
    const Extent from = sweep.backward ? output_extent(shape) : input_extent(shape);
    const Extent to = sweep.backward ? input_extent(shape) : output_extent(shape);
    const bool vectors =
        has_vectors(pass.source, from, shape.dtype) && has_vectors(pass.target, to, shape.dtype);
    with_run(shape.dtype, vectors, [&](auto run) { launch_as<decltype(run)>(gpu, pass, sweep); });
  }
}

}  // namespace daconv
