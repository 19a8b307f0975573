#include "cuda/gather/tile_kernels.h"
#include "cuda/runtime/device.cuh"

namespace daconv {
namespace {

constexpr int kThreadChannels = 8;

// A thread takes one pixel, one tap and kThreadChannels channels.
struct Move {
  PixelTile tile;
  View tensor;
  int channels;
  void* matrix;
  const void* table_or_bias;
  void* grad_taps;
  Divider by_pixel_blocks, by_taps, by_row_taps;

  struct Own {
    int column, tap, channel;
    Position at;
  };

  DACONV_DEVICE Own own() const {
    int block = blockIdx.x;
    const int tap = by_taps.peel(block);
    const int column = by_pixel_blocks.peel(block) * kBlock + threadIdx.x;
    return {column, tap, block * kThreadChannels, tile.sweep.locate(tile.first + column)};
  }
  DACONV_DEVICE Site site(const Own& own) const {
    int row = own.tap;
    const int column = by_row_taps.peel(row);
    return tile.sweep.site(tile.phases, own.at, row, column);
  }
  template <typename T>
  DACONV_DEVICE Real<T>& cell(const Own& own, int channel) const {
    const int64_t row = int64_t{channel} * by_taps.divisor() + own.tap;
    return static_cast<Real<T>*>(matrix)[row * tile.width + own.column];
  }
};

// Copies the thread's channels of one pixel, times `factor`, into the matrix. Null gives zeros.
template <typename T>
DACONV_DEVICE void fill_cells(const Move& p, const Move::Own& own, const T* pixel, Real<T> factor) {
  Real<T> values[kThreadChannels];
#pragma unroll
  for (int i = 0; i < kThreadChannels; ++i) {
    const int channel = own.channel + i;
    values[i] = pixel && channel < p.channels ? factor * widen(pixel[channel * p.tensor.c]) : 0;
  }
#pragma unroll
  for (int i = 0; i < kThreadChannels; ++i) {
    if (own.channel + i < p.channels) p.cell<T>(own, own.channel + i) = values[i];
  }
}

enum class Job : std::uint8_t { kGatherColumns, kGatherTarget, kScatterTarget, kDotColumns };

template <typename T, Job kJob>
__global__ __launch_bounds__(kBlock) void move_tile_kernel(const __grid_constant__ Move p) {
  await_earlier_kernels();
  const Move::Own own = p.own();
  if (own.column >= p.tile.width) return;
  if constexpr (kJob == Job::kGatherColumns || kJob == Job::kDotColumns) {
    const Site site = p.site(own);
    const T* pixel = site.inside ? p.tensor.at<T>(own.at.sample, 0, site.y, site.x) : nullptr;
    if constexpr (kJob == Job::kGatherColumns) {
      fill_cells(p, own, pixel,
                 pixel ? static_cast<const Real<T>*>(p.table_or_bias)[site.table] : 0);
    } else if (own.at.sample < p.tile.sweep.batch) {
      Real<T> dot = 0;
#pragma unroll 8
      for (int channel = 0; channel < (pixel ? p.channels : 0); ++channel) {
        dot += p.cell<T>(own, channel) * widen(pixel[channel * p.tensor.c]);
      }
      static_cast<Real<T>*>(p.grad_taps)[site.table] = dot;
    }
  } else {
    T* const pixel = p.tile.sweep.target<T>(p.tensor, p.tile.phases, own.at);
    if constexpr (kJob == Job::kGatherTarget) {
      fill_cells<T>(p, own, pixel, 1);
    } else if (pixel) {
      const T* const bias = static_cast<const T*>(p.table_or_bias);
      const int count = min(kThreadChannels, p.channels - own.channel);
      Real<T> values[kThreadChannels];
#pragma unroll
      for (int i = 0; i < kThreadChannels; ++i) {
        const int channel = own.channel + min(i, count - 1);
        values[i] = (p.matrix ? p.cell<T>(own, channel) : 0) + (bias ? widen(bias[channel]) : 0);
      }
#pragma unroll
      for (int i = 0; i < kThreadChannels; ++i) {
        if (i < count) pixel[(own.channel + i) * p.tensor.c] = narrow<T>(values[i]);
      }
    }
  }
}

template <Job kJob>
void move_tile(const Gpu& gpu, const PixelTile& tile, const View& tensor, int channels,
               void* matrix, const void* table_or_bias = nullptr, void* grad_taps = nullptr) {
  const bool by_tap = kJob == Job::kGatherColumns || kJob == Job::kDotColumns;
  const int row_taps = by_tap ? tile.phases.x.taps : 1;
  const int taps = by_tap ? tile.phases.y.taps * row_taps : 1;
  const int pixel_blocks = ceil_div(tile.width, kBlock);
  const int channel_blocks = kJob == Job::kDotColumns ? 1 : ceil_div(channels, kThreadChannels);
  const Move params{tile,
                    tensor,
                    channels,
                    matrix,
                    table_or_bias,
                    grad_taps,
                    Divider(pixel_blocks),
                    Divider(taps),
                    Divider(row_taps)};
  with_type(tile.dtype, [&](auto type) {
    launch(gpu, move_tile_kernel<decltype(type), kJob>,
           {int64_t{pixel_blocks} * taps * channel_blocks, kBlock}, params);
  });
}

struct FilterMove {
  PixelTile tile;
  View weight;
  void* matrix;
  int count, group_sources, group_targets;
};

template <typename T>
__global__ __launch_bounds__(kBlock) void gather_filter_kernel(
    const __grid_constant__ FilterMove p) {
  await_earlier_kernels();
  if (global_index() >= p.count) return;
  const auto index = static_cast<int>(global_index());
  const Sweep& sweep = p.tile.sweep;
  const Phases& phases = p.tile.phases;
  const int line = index / phases.x.taps;
  const int tap = sweep.filter_tap(phases, line % phases.y.taps, index % phases.x.taps);
  const int source = line / phases.y.taps % p.group_sources;
  const int target = line / phases.y.taps / p.group_sources;
  const int output = sweep.backward ? target / p.group_targets * p.group_sources + source : target;
  const int input = sweep.backward ? target % p.group_targets : source;
  static_cast<Real<T>*>(p.matrix)[index] =
      widen(*p.weight.at<T>(output, input, tap / sweep.kernel_width, tap % sweep.kernel_width));
}

}  // namespace

void gather_columns(const Gpu& gpu, const PixelTile& tile, const View& source, int channels,
                    const void* table, void* matrix) {
  move_tile<Job::kGatherColumns>(gpu, tile, source, channels, matrix, table);
}

void gather_target(const Gpu& gpu, const PixelTile& tile, const View& target, int channels,
                   void* matrix) {
  move_tile<Job::kGatherTarget>(gpu, tile, target, channels, matrix);
}

void scatter_target(const Gpu& gpu, const PixelTile& tile, const View& target, int channels,
                    const void* bias, void* matrix) {
  move_tile<Job::kScatterTarget>(gpu, tile, target, channels, matrix, bias);
}

void dot_columns(const Gpu& gpu, const PixelTile& tile, const View& source, int channels,
                 void* matrix, void* grad_taps) {
  move_tile<Job::kDotColumns>(gpu, tile, source, channels, matrix, nullptr, grad_taps);
}

void gather_filter(const Gpu& gpu, const PixelTile& tile, const Pass& pass, void* matrix) {
  const int sources = pass.source_channels / pass.shape.groups;
  const int count = pass.target_channels * sources * tile.phases.y.taps * tile.phases.x.taps;
  const FilterMove params{tile,  pass.weight, matrix,
                          count, sources,     pass.target_channels / pass.shape.groups};
  with_type(tile.dtype, [&](auto type) {
    launch(gpu, gather_filter_kernel<decltype(type)>, thread_for_each(count), params);
  });
}

}  // namespace daconv
