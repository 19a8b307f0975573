// The tap gradient: (sources, channels) times (channels, targets), of which only the band is kept.
// A block takes all the chunks of one group.
#include "cuda/band/box.cuh"
#include "cuda/kernels.h"

namespace daconv {
namespace {

template <typename T, typename Entry>
class BandTapGrad {
 public:
  DACONV_DEVICE explicit BandTapGrad(const BandPlan& plan) : p(plan), tile_(plan, kBandDotRows) {}

  DACONV_DEVICE void run() {
    await_earlier_kernels();
#pragma unroll 1
    for (int step = 0; step < p.steps; ++step) {
#pragma unroll 1
      for (int first_row = 0; first_row < p.y.axis.kernel; first_row += kKernelRows) {
        const Patch patch{tile_.start + step * kBandSources, first_row,
                          p.y.axis.kernel - first_row};
        Sums sums = {};
#pragma unroll 1
        for (int chunk = 0; chunk < p.block_parts; ++chunk) {
          if (p.block_parts > 1 || step + first_row == 0) load_chunk(chunk);
          const int count = min(p.chunk, p.group_channels - chunk * p.chunk);
          if (p.source.planar) multiply<true>(sums, patch, count);
          if (!p.source.planar) multiply<false>(sums, patch, count);
        }
        stage(sums, patch);
      }
    }
    __syncthreads();
    store_box(BoxShare(p.table, tile_.targets.y, tile_.targets.x), part_of(p, tile_.first_part));
  }

 private:
  static constexpr int kKernelRows = 9;  // whose sums are held at once
  using Sums = float[kKernelRows][kBandDotRows][4];

  // The sources from column `start` of their box on, for the kernel's last `rows` rows.
  struct Patch {
    int start, first_row, rows;
  };

  DACONV_DEVICE void load_chunk(int chunk) const {
    __syncthreads();
    const Part part = part_of(p, tile_.first_part + chunk);
    load_box(BoxShare(p.source, tile_.sources.y, tile_.sources.x), part);
    load_box(BoxShare(p.target, tile_.targets.y, tile_.targets.x), part);
    ptx::wait_for_copies();
    __syncthreads();
  }

  template <bool kPlanar>
  DACONV_DEVICE void multiply(Sums& sums, const Patch& patch, int channels) const {
    static_assert(kBandDotRows == 2, "one ldmatrix has both rows' targets");
    const int matrix = lane_index() / 8;
    const int row_step = p.y.axis.dilation * p.source.row_pitch;
    uint32_t target =
        matrix_address(p.target, matrix % 2 * 8, tile_.row + matrix / 2, tile_.column);
    uint32_t sources[kBandDotRows];
#pragma unroll
    for (int row = 0; row < kBandDotRows; ++row) {
      const int top = p.y.first_source(tile_.targets.y + tile_.row + row) - tile_.sources.y;
      sources[row] = matrix_address(p.source, matrix / 2 * 8, top, patch.start + matrix % 2 * 8) +
                     patch.first_row * row_step;
    }
#pragma unroll 1
    for (int channel = 0; channel < channels; channel += kBandChannels) {
      Fragment targets;
      load_box_matrices<false>(targets, p.target.planar, target + channel * p.target.channel_pitch);
#pragma unroll
      for (int r = 0; r < kKernelRows; ++r) {
        if (r >= patch.rows) break;
#pragma unroll
        for (int row = 0; row < kBandDotRows; ++row) {
          Fragment source;
          load_box_matrices<false>(source, kPlanar,
                                   sources[row] + channel * p.source.channel_pitch + r * row_step);
          ptx::mma<T>(sums[r][row], source, targets[2 * row], targets[2 * row + 1]);
        }
      }
    }
  }

  DACONV_DEVICE void stage(const Sums& sums, const Patch& patch) const {
    const int row_step = p.x.axis.kernel * p.table.channel_pitch;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = tile_.column + 2 * quad_lane() + i % 2;
      const int tap = p.x.tap(tile_.targets.x + column,
                              tile_.sources.x + patch.start + quad_index() + i / 2 * 8);
      if (tap < 0) continue;
      uint32_t to = box_address(p.table, tap, tile_.row, column) + patch.first_row * row_step;
#pragma unroll
      for (int r = 0; r < kKernelRows; ++r, to += row_step) {
        if (r >= patch.rows) break;
#pragma unroll
        for (int row = 0; row < kBandDotRows; ++row) {
          ptx::store<sizeof(Entry)>(to + row * p.table.row_pitch,
                                    factor_word<Entry>(sums[r][row][i], 0));
        }
      }
    }
  }

  const BandPlan& p;
  BandTile tile_;
};

template <typename T, typename Entry>
__global__ __launch_bounds__(kMostBandDotWarps* kWarp,
                             1) void band_tap_grad_kernel(const __grid_constant__ BandPlan p) {
  if constexpr (kCompilingSm80) BandTapGrad<T, Entry>(p).run();
}

}  // namespace

bool band_tap_grad(const Gpu& gpu, const ConvGradArgs& args) {
  const std::optional<BandPlan> plan = plan_band_tap_grad(gpu, args);
  if (!plan) return false;
  with_band_types(args.shape, [&](auto type, auto entry) {
    if constexpr (sizeof(type) == 2) {
      launch(gpu, band_tap_grad_kernel<decltype(type), decltype(entry)>, plan->grid, *plan);
    }
  });
  return true;
}

}  // namespace daconv
