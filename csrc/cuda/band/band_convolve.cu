// Forward pass and input gradient. A block keeps to one tile, and takes several parts in turn.
#include "cuda/band/by_products.cuh"
#include "cuda/band/by_taps.cuh"
#include "cuda/kernels.h"

namespace daconv {
namespace {

// A thread's share of each box.
struct BoxShares {
  BoxShare source, table, target;

  DACONV_DEVICE BoxShares(const BandPlan& p, const BandTile& tile)
      : source(p.source, tile.sources.y, tile.sources.x),
        table(p.table, p.y.backward ? tile.sources.y : tile.targets.y,
              p.x.backward ? tile.sources.x : tile.targets.x),
        target(p.target, tile.targets.y, tile.targets.x) {}
};

template <typename T, typename Entry, int kProducts>
__global__ __launch_bounds__(
    most_band_warps(kProducts) * kWarp,
    fewest_band_blocks(kProducts)) void band_convolve_kernel(const __grid_constant__ BandPlan p) {
  if constexpr (kCompilingSm80) {
    static constexpr bool kMultiplies =
        multiplies_band(std::is_same_v<T, BFloat16>, sizeof(Entry) == 2);
    const BandTile tile(p, kBandRows);
    const BandLinks links(p, tile);
    const ByTaps<T, Entry, kProducts> by_taps(p, tile, links);
    ByProducts<T, Entry, kProducts> by_products(p, tile, links);
    const BoxShares shares(p, tile);
    await_earlier_kernels();
    const int end = min(tile.first_part + p.block_parts, p.parts);
#pragma unroll 1
    for (int index = tile.first_part; index < end; ++index) {
      const Part part = part_of(p, index);
      __syncthreads();
      load_box(shares.source, part);
      if (index == tile.first_part || part.channel == 0) load_box(shares.table, part.whole_group());
      ptx::wait_for_copies();
      __syncthreads();

      BandSums<kProducts> sums = {};
      bool multiplied = false;
      if constexpr (kMultiplies) {
        by_products.add(sums);
        multiplied = __all_sync(kAllLanes, all_finite(sums));
      }
      if (!multiplied) {
#pragma unroll
        for (int i = 0; i < kBandRows * 4 * kProducts; ++i) sums[i % kBandRows][i / kBandRows] = 0;
        by_taps.add(sums);
      }

      __syncthreads();  // the results take the place of the sources
      if constexpr (kMultiplies) {
        if (multiplied) by_products.stage(sums);
      }
      if (!multiplied) by_taps.stage(sums);
      __syncthreads();
      store_box(shares.target, part);
    }
  }
}

}  // namespace

bool band_convolve(const Gpu& gpu, const Pass& pass) {
  const std::optional<BandPlan> plan = plan_band_convolve(gpu, pass);
  if (!plan) return false;
  with_band_types(pass.shape, [&](auto type, auto entry) {
    using T = decltype(type);
    using Entry = decltype(entry);
    if (plan->chunk == 4 * kBandChannels)
      return launch(gpu, band_convolve_kernel<T, Entry, 4>, plan->grid, *plan);
    launch(gpu,
           kernel_if(plan->chunk == kBandChannels, band_convolve_kernel<T, Entry, 1>,
                     band_convolve_kernel<T, Entry, 2>),
           plan->grid, *plan);
  });
  return true;
}

}  // namespace daconv
