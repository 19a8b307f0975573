// Whether a pass goes to the band kernels, and in which tiles. The limits were measured on Hopper.
#include <algorithm>
#include <array>

#include "cuda/band/band_plan.h"
#include "cuda/layout/pixels.h"

namespace daconv {
namespace {

BandJob job_of(const ConvShape& shape, bool backward, bool dots, const View& source,
               const View& target, const void* table, const TableStrides& strides) {
  const auto images = [&](const View& view, const Extent& extent) {
    const int64_t group_step = shape.table_groups > 1 ? view.c * shape.table_channels() : 0;
    return Grouped{view,          group_step,   shape.table_channels(),
                   extent.height, extent.width, element_bytes(shape.dtype)};
  };
  const Extent input = input_extent(shape), output = output_extent(shape);
  const View entries{const_cast<void*>(table), strides.n, strides.tap, strides.y, strides.x};
  return {shape,
          backward,
          dots,
          images(source, backward ? output : input),
          {entries, strides.group, shape.geometry.taps(), output.height, output.width,
           shape.narrow_table ? 2 : 4},
          images(target, backward ? input : output)};
}

bool uses_tensor_cores(const BandJob& job) {
  const ConvShape& shape = job.shape;
  return job.dots ? element_bytes(shape.dtype) == 2
                  : multiplies_band(shape.dtype == DType::kBFloat16, shape.narrow_table);
}

// The stencil loads whole vectors of adjacent channels, and keeps no table around its sources.
bool beats_stencil(const BandJob& job) {
  constexpr int kManyTaps = 16;
  const int channels = job.source.channels;
  const bool many_taps = job.table.channels >= kManyTaps;
  const bool upsamples = job.shape.upsample > 1;
  if (job.dots) return channels >= (many_taps ? 8 : 64);
  if (!uses_tensor_cores(job)) {
    const bool pays_backward = !job.table.is_planar() && !upsamples;
    return job.source.is_planar() && many_taps && channels >= 32 &&
           (!job.backward || pays_backward);
  }
  if (job.source.is_planar()) return channels >= (job.backward ? 16 : 8);
  if (job.backward) return many_taps && channels >= 64 && !upsamples;
  return many_taps && channels >= (job.table.is_planar() ? 16 : 64);
}

BandTiling preferred_tiling(const BandJob& job) {
  const bool upsamples = job.shape.upsample > 1;
  if (job.dots || !uses_tensor_cores(job)) return {2, 2, 64};
  // Backward, the table has a margin too, so tiles are large.
  if (job.backward)
    return upsamples ? BandTiling{2, 3, 32} : BandTiling{3, 4, job.source.channels > 128 ? 64 : 32};
  if (upsamples || !job.source.is_planar()) return {2, 2, 64};
  // Planes like long rows.
  const int bands = ceil_div(job.target.width, kBandColumns);
  int across = 7;
  for (const int fewer : {6, 5, 4}) {
    if (round_up(bands, fewer) < round_up(bands, across)) across = fewer;
  }
  return {across > 4 ? 1 : 2, across, 32};
}

int resident_blocks(const Gpu& gpu, const BandPlan& p) {
  constexpr int kReservedBytes = 1024;  // by the driver, for each block
  const int products = p.chunk / kBandChannels;
  const int warps = most_band_warps(products) * fewest_band_blocks(products);
  return std::min(warps * kBandWarpThreads / static_cast<int>(p.grid.threads.x),
                  (gpu.shared_bytes + kReservedBytes) / (p.grid.shared_bytes + kReservedBytes));
}

std::optional<BandPlan> choose_plan(const Gpu& gpu, const BandJob& job) {
  constexpr int kFewestThreads = 6 * kBandWarpThreads;  // on a multiprocessor
  const bool forced = forced_family() == Family::kBand;
  if (!forced && !beats_stencil(job)) return std::nullopt;
  const int bands = ceil_div(job.target.width, kBandColumns);
  const std::array<BandTiling, 4> tilings = {
      {preferred_tiling(job), {2, 2, 32}, {2, 2, 16}, {1, 2, 16}}};
  for (BandTiling tiling : tilings) {
    tiling.across = std::min(tiling.across, bands);
    while (tiling.chunk > kBandChannels && tiling.chunk / 2 >= job.source.channels)
      tiling.chunk /= 2;
    const std::optional<BandPlan> plan = lay_band_out(gpu, job, tiling);
    if (!plan || plan->grid.shared_bytes > gpu.shared_bytes) continue;
    if (forced || resident_blocks(gpu, *plan) * plan->grid.threads.x >= kFewestThreads) return plan;
  }
  return std::nullopt;
}

// A block with several parts sets up once, but long blocks leave more of the last wave idle.
void share_parts_out(const Gpu& gpu, BandPlan& p) {
  constexpr int kMostParts = 16;
  constexpr double kSetUp = 0.7;  // in parts
  const int64_t wave = int64_t{resident_blocks(gpu, p)} * gpu.multiprocessors;
  const int64_t tiles = int64_t{p.y.by_tiles.divisor()} * p.x.by_tiles.divisor();
  const auto blocks = [&](int count) { return tiles * ceil_div(p.parts, count); };
  const auto cost = [&](int count) {
    return static_cast<double>(ceil_div(blocks(count), wave)) * (count + kSetUp);
  };
  p.block_parts = 1;
  for (int count = 2; count <= std::min(kMostParts, p.parts); ++count) {
    if (cost(count) < cost(p.block_parts)) p.block_parts = count;
  }
  p.grid.blocks = blocks(p.block_parts);
}

}  // namespace

std::optional<BandPlan> plan_band_convolve(const Gpu& gpu, const Pass& pass) {
  const bool backward = pass.sweeps.front().backward;
  std::optional<BandPlan> plan =
      choose_plan(gpu, job_of(pass.shape, backward, false, pass.source, pass.target,
                              pass.taps.table, pass.taps.strides));
  if (plan) share_parts_out(gpu, *plan);
  return plan;
}

std::optional<BandPlan> plan_band_tap_grad(const Gpu& gpu, const ConvGradArgs& args) {
  const BandJob job = job_of(args.shape, false, true, args.input, args.grad_output, args.grad_taps,
                             args.taps.strides);
  return uses_tensor_cores(job) ? choose_plan(gpu, job) : std::nullopt;
}

}  // namespace daconv
