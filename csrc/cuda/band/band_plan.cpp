#include "cuda/band/band_plan.h"

#include <algorithm>
#include <array>

#include "cuda/layout/pixels.h"

namespace daconv {
namespace {

constexpr int kWarpThreads = 32;
constexpr int kLongestSide = 512;  // of a box; it keeps all sizes within an int

bool is_planar(const Grouped& tensor) { return tensor.view.c != 1 || tensor.view.x == 1; }

// The most elements of the innermost axis that are always adjacent, aligned, and inside together.
int longest_piece(const Grouped& tensor) {
  const View& v = tensor.view;
  const bool planar = is_planar(tensor);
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
                          int columns, int alignment, int first_byte) {
  const View& v = tensor.view;
  const int bytes = tensor.element_bytes;
  Box box{};
  box.planar = is_planar(tensor);
  box.piece = std::min(longest_piece(tensor), box.planar ? alignment : kVectorBytes);
  const int64_t spread = spread_pitch(int64_t{bytes} * (box.planar ? rows * columns : channels));
  const int64_t size = spread * (box.planar ? channels : rows * columns);
  if (first_byte + size > gpu.shared_bytes) return std::nullopt;

  box.data = static_cast<char*>(v.data);
  box.sample_stride = v.n * bytes;
  box.group_stride = tensor.group_step * bytes;
  box.channel_pitch = box.planar ? static_cast<int>(spread) : bytes;
  box.column_pitch = box.planar ? bytes : static_cast<int>(spread);
  box.row_pitch = columns * box.column_pitch;
  const Box::Side c{channels, tensor.channels, box.channel_pitch, v.c * bytes};
  const Box::Side y{rows, tensor.height, box.row_pitch, v.y * bytes};
  const Box::Side x{columns, tensor.width, box.column_pitch, v.x * bytes};
  box.outer = box.planar ? c : y;
  box.middle = box.planar ? y : x;
  box.inner = box.planar ? x : c;
  box.by_inner_pieces = Divider(box.inner.size / box.piece);
  box.by_middle = Divider(box.middle.size);
  box.pieces = box.by_inner_pieces.divisor() * box.middle.size;
  box.first_byte = first_byte;
  box.end_byte = first_byte + static_cast<int>(size);
  return box;
}

struct Job {
  ConvShape shape;
  bool backward;
  Grouped source, table, target;
  int warp_rows;
};

Job job_of(const ConvShape& shape, bool backward, const View& source, const View& target,
           const void* table, const TableStrides& strides, int warp_rows) {
  const auto images = [&](const View& view, const Extent& extent) {
    const int64_t group_step = shape.table_groups > 1 ? view.c * shape.table_channels() : 0;
    return Grouped{view,          group_step,   shape.table_channels(),
                   extent.height, extent.width, element_bytes(shape.dtype)};
  };
  const Extent input = input_extent(shape), output = output_extent(shape);
  const View entries{const_cast<void*>(table), strides.n, strides.tap, strides.y, strides.x};
  return {shape,
          backward,
          images(source, backward ? output : input),
          {entries, strides.group, shape.geometry.taps(), output.height, output.width,
           shape.narrow_table ? 2 : 4},
          images(target, backward ? input : output),
          warp_rows};
}

struct Tiling {
  int down, across;  // warps
  int chunk;
};

// Fills in the axes, and how far the sources reach. Returns the columns of the source box.
int plan_axes(BandPlan& p, const Job& job, const Tiling& tiling) {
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
    return is_planar(tensor) ? longest_piece(tensor) : 1;
  };
  const int wanted = std::max(planar_piece(job.source), job.backward ? planar_piece(job.table) : 1);
  const int alignment = std::min(wanted, kSourceAlignment);
  p.y = axis_of(g.y, job.target.height, tiling.down * job.warp_rows, 1);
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

std::optional<BandPlan> plan_with(const Gpu& gpu, const Job& job, const Tiling& tiling) {
  BandPlan p{};
  const int columns = plan_axes(p, job, tiling);
  if (std::max(columns, p.source_rows) > kLongestSide) return std::nullopt;
  const auto at_sources = [&](const Grouped& tensor, int channels, int first_byte) {
    return box_of(gpu, tensor, channels, p.source_rows, columns, p.x.alignment, first_byte);
  };
  const auto at_targets = [&](const Grouped& tensor, int channels, int first_byte) {
    return box_of(gpu, tensor, channels, p.y.tile, p.x.tile, kBandColumns, first_byte);
  };
  const int taps = job.table.channels;
  const auto table = job.backward ? at_sources(job.table, taps, 0) : at_targets(job.table, taps, 0);
  const auto source = table ? at_sources(job.source, tiling.chunk, table->end_byte) : std::nullopt;
  if (!source) return std::nullopt;
  // A convolution's results take the place of its sources.
  const bool replaces = job.warp_rows == kBandRows;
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
  const int64_t tiles =
      int64_t{p.y.by_tiles.divisor()} * p.x.by_tiles.divisor() * job.shape.geometry.batch;
  p.grid = {tiles * job.shape.table_groups, dim3(tiling.down * tiling.across * kWarpThreads),
            p.links_byte + p.source_rows * p.y.tile * static_cast<int>(sizeof(int))};
  return p;
}

// The largest tile of which two fit a multiprocessor, so that one loads while the other multiplies.
std::optional<BandPlan> plan(const Gpu& gpu, const Job& job, int longest_chunk) {
  const Geometry& g = job.shape.geometry;
  const auto reach = [&](const Axis& axis) {
    return (int64_t{axis.kernel} * axis.dilation + axis.stride) * job.shape.upsample;
  };
  if (std::max(reach(g.y), reach(g.x)) > kLongestSide) return std::nullopt;

  constexpr int kReserved = 1024;  // by the driver, for each block
  const int bands = ceil_div(job.target.width, kBandColumns);
  const int chunk = std::min(round_up(job.source.channels, kBandChannels), longest_chunk);
  const int shorter = std::min(chunk, 2 * kBandChannels);
  const std::array<Tiling, 7> tilings = {{{2, 4, chunk},
                                          {2, 4, shorter},
                                          {2, 4, kBandChannels},
                                          {2, 2, shorter},
                                          {2, 2, kBandChannels},
                                          {1, 2, kBandChannels},
                                          {1, 1, kBandChannels}}};
  for (const int room : {gpu.shared_bytes / 2 - kReserved, gpu.shared_bytes}) {
    for (Tiling tiling : tilings) {
      tiling.across = ceil_div(bands, ceil_div(bands, tiling.across));
      const auto found = plan_with(gpu, job, tiling);
      if (found && found->grid.shared_bytes <= room) return found;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<BandPlan> plan_band_convolve(const Gpu& gpu, const Pass& pass) {
  constexpr int kBlocksWanted = 8;  // for each multiprocessor
  const Job job = job_of(pass.shape, pass.sweeps.front().backward, pass.source, pass.target,
                         pass.taps.table, pass.taps.strides, kBandRows);
  std::optional<BandPlan> p = plan(gpu, job, 2 * kBandChannels);
  if (!p) return p;
  // Each split of the channels loads the table again.
  const int chunks = ceil_div(p->group_channels, p->chunk);
  const int64_t wanted =
      ceil_div<int64_t>(int64_t{kBlocksWanted} * gpu.multiprocessors, p->grid.blocks);
  p->split_chunks = ceil_div(chunks, static_cast<int>(std::min<int64_t>(wanted, chunks)));
  p->by_splits = Divider(ceil_div(chunks, p->split_chunks));
  p->grid.blocks *= p->by_splits.divisor();
  return p;
}

std::optional<BandPlan> plan_band_tap_grad(const Gpu& gpu, const ConvGradArgs& args) {
  return plan(gpu,
              job_of(args.shape, false, args.input, args.grad_output, args.grad_taps,
                     args.taps.strides, kBandDotRows),
              4 * kBandChannels);
}

}  // namespace daconv
