#include "cuda/band/band_plan.h"

#include <algorithm>
#include <limits>

namespace daconv {
namespace {

// The most elements of the innermost axis that are always adjacent, aligned, and inside together.
int longest_piece(const Grouped& tensor) {
  const View& v = tensor.view;
  const bool planar = tensor.is_planar();
  if (planar && v.x != 1) return 1;
  const auto start = static_cast<int64_t>(reinterpret_cast<uintptr_t>(v.data) /
                                          tensor.element_bytes % kVectorBytes);
  const int64_t all = start | v.n | tensor.group_step | v.y |
                      (planar ? v.c | tensor.width : v.x | tensor.channels) |
                      kVectorBytes / tensor.element_bytes;
  return static_cast<int>(all & -all);
}

// An odd number of vectors spreads consecutive rows over the banks.
int64_t spread_pitch(int64_t bytes) {
  return (ceil_div<int64_t>(bytes, kVectorBytes) | 1) * kVectorBytes;
}

// The box's columns start at a multiple of `alignment`. It follows `first_byte` in shared memory.
std::optional<Box> box_of(const Gpu& gpu, const Grouped& tensor, int channels, int rows,
                          int columns, int alignment, int first_byte, int threads) {
  const View& v = tensor.view;
  const int bytes = tensor.element_bytes;
  Box box{};
  box.planar = tensor.is_planar();
  box.piece = std::min(longest_piece(tensor), box.planar ? alignment : kVectorBytes);
  const int64_t spread = spread_pitch(int64_t{bytes} * (box.planar ? rows * columns : channels));
  const int64_t size = spread * (box.planar ? channels : rows * columns);
  const int64_t extent = (channels * v.c + rows * v.y + columns * v.x) * bytes;
  if (first_byte + size > gpu.shared_bytes || extent > std::numeric_limits<int>::max())
    return std::nullopt;

  box.data = static_cast<char*>(v.data);
  box.sample_stride = v.n * bytes;
  box.group_stride = tensor.group_step * bytes;
  box.channel_pitch = box.planar ? static_cast<int>(spread) : bytes;
  box.column_pitch = box.planar ? bytes : static_cast<int>(spread);
  box.row_pitch = columns * box.column_pitch;
  const Box::Side c{channels, tensor.channels, box.channel_pitch, static_cast<int>(v.c * bytes)};
  const Box::Side y{rows, tensor.height, box.row_pitch, static_cast<int>(v.y * bytes)};
  const Box::Side x{columns, tensor.width, box.column_pitch, static_cast<int>(v.x * bytes)};
  box.channel_stride = c.stride;
  box.row_stride = y.stride;
  box.column_stride = x.stride;
  box.outer = box.planar ? c : y;
  box.middle = box.planar ? y : x;
  box.inner = box.planar ? x : c;
  box.by_inner_pieces = Divider(box.inner.size / box.piece);
  box.by_middle = Divider(box.middle.size);
  const int pieces = box.by_inner_pieces.divisor() * box.middle.size;
  box.layer_step = std::clamp(threads / pieces, 1, box.outer.size);
  box.stacks = pieces * box.layer_step;
  box.first_byte = first_byte;
  box.end_byte = first_byte + static_cast<int>(size);
  return box;
}

// Fills in the axes, and how far the sources reach. Returns the columns of the source box.
int plan_axes(BandPlan& p, const BandJob& job, const BandTiling& tiling) {
  // Longer pieces would start so early that a band needs another product.
  constexpr int kSourceAlignment = 4;
  const auto axis_of = [&](const Axis& axis, int targets, int tile, int alignment) {
    return BandAxis{axis,
                    job.backward,
                    Divider(job.shape.upsample),
                    Divider(axis.stride),
                    Divider(axis.dilation),
                    alignment,
                    tile,
                    Divider(ceil_div(targets, tile))};
  };
  const Geometry& g = job.shape.geometry;
  const auto planar_piece = [](const Grouped& tensor) {
    return tensor.is_planar() ? longest_piece(tensor) : 1;
  };
  const int wanted = std::max(planar_piece(job.source), job.backward ? planar_piece(job.table) : 1);
  const int alignment = std::min(wanted, kSourceAlignment);
  p.y = axis_of(g.y, job.target.height, tiling.down * (job.dots ? kBandDotRows : kBandRows), 1);
  p.x = axis_of(g.x, job.target.width, tiling.across * kBandColumns, alignment);
  p.source_rows = p.steps = 1;
  for (int first = 0; first < job.target.height; first += p.y.tile) {
    p.source_rows =
        std::max(p.source_rows, p.y.end_source(first + p.y.tile - 1) - p.y.origin(first));
  }
  int last_start = 0;
  for (int first = 0; first < p.x.tile * p.x.by_tiles.divisor(); first += kBandColumns) {
    const int origin = p.x.origin(first / p.x.tile * p.x.tile);
    const int start = p.band_start(origin, first);
    p.steps = std::max(
        p.steps, ceil_div(p.x.end_source(first + kBandColumns - 1) - origin - start, kBandSources));
    last_start = std::max(last_start, start);
  }
  return round_up(last_start + p.steps * kBandSources, kBandColumns);
}

}  // namespace

std::optional<BandPlan> lay_band_out(const Gpu& gpu, const BandJob& job, const BandTiling& tiling) {
  const Geometry& g = job.shape.geometry;
  for (const Axis& axis : {g.y, g.x}) {
    const int64_t reach = (int64_t{axis.kernel} * axis.dilation + axis.stride) * job.shape.upsample;
    if (reach > kLongestBandSide) return std::nullopt;
  }
  BandPlan p{};
  const int columns = plan_axes(p, job, tiling);
  if (std::max(columns, p.source_rows) > kLongestBandSide) return std::nullopt;
  const int threads = tiling.down * tiling.across * kBandWarpThreads;
  const auto at_sources = [&](const Grouped& tensor, int channels, int first_byte) {
    return box_of(gpu, tensor, channels, p.source_rows, columns, p.x.alignment, first_byte,
                  threads);
  };
  const auto at_targets = [&](const Grouped& tensor, int channels, int first_byte) {
    return box_of(gpu, tensor, channels, p.y.tile, p.x.tile, kBandColumns, first_byte, threads);
  };
  const int taps = job.table.channels;
  const auto table = job.backward ? at_sources(job.table, taps, 0) : at_targets(job.table, taps, 0);
  const auto source = table ? at_sources(job.source, tiling.chunk, table->end_byte) : std::nullopt;
  if (!source) return std::nullopt;
  // A convolution's results take the place of its sources.
  const bool replaces = !job.dots;
  const auto target =
      at_targets(job.target, tiling.chunk, replaces ? source->first_byte : source->end_byte);
  if (!target) return std::nullopt;
  p.table = *table;
  p.source = *source;
  p.target = *target;
  p.chunk = tiling.chunk;
  p.group_channels = job.source.channels;
  p.by_groups = Divider(job.shape.table_groups);
  p.by_warp_columns = Divider(tiling.across);
  p.links_byte = std::max(source->end_byte, target->end_byte);
  p.by_chunks = Divider(ceil_div(p.group_channels, p.chunk));
  const int64_t parts =
      int64_t{job.shape.geometry.batch} * job.shape.table_groups * p.by_chunks.divisor();
  if (parts > kMaxCount) return std::nullopt;
  p.parts = static_cast<int>(parts);
  p.block_parts = p.by_chunks.divisor();
  const int64_t tiles = int64_t{p.y.by_tiles.divisor()} * p.x.by_tiles.divisor();
  p.grid = {tiles * (p.parts / p.block_parts), dim3(threads),
            p.links_byte + p.source_rows * p.y.tile * static_cast<int>(sizeof(int))};
  return p;
}

}  // namespace daconv
