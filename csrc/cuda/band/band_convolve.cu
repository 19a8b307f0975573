// Forward pass and input gradient. A block keeps to one tile, and takes several parts in turn.
#include "cuda/band/by_products.cuh"
#include "cuda/band/by_taps.cuh"
#include "cuda/kernels.h"

namespace daconv {
namespace {

// The table is kept from one chunk of a group to the next.
DACONV_DEVICE void load_part(const BandPlan& p, const BandTile& tile, int part) {
  const Corner sources = corner_of(p, part, tile.sources.y, tile.sources.x);
  load_box(p.source, sources);
  if (part > tile.first_part && sources.channel > 0) return;
  load_box(p.table, {sources.sample, sources.group, 0, p.y.backward ? sources.y : tile.targets.y,
                     p.x.backward ? sources.x : tile.targets.x});
}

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
    await_earlier_kernels();
    const int end = min(tile.first_part + p.block_parts, p.parts);
#pragma unroll 1
    for (int part = tile.first_part; part < end; ++part) {
      __syncthreads();
      load_part(p, tile, part);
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
      store_box(p.target, corner_of(p, part, tile.targets.y, tile.targets.x));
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

    launch(gpu,
           kernel_if(plan->chunk == kBandChannels, band_convolve_kernel<T, Entry, 1>,
                     band_convolve_kernel<T, Entry, 2>),
           plan->grid, *plan);
  });
  return true;
}

}  // namespace daconv
