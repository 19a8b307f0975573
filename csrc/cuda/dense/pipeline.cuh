// The main loop that the convolution and the tap gradient share.
//
// A block stays resident and takes tile after tile. Its first warpgroup produces: for each kernel
// row and chunk of channels it loads a strip with its tap weights into one ring, and a filter tile
// for each tap into another. The other two warpgroups consume.
#pragma once

#include <utility>

#include "cuda/dense/ring.cuh"
#include "cuda/dense/strip.cuh"

namespace daconv {

constexpr int kPipelineThreads = 3 * kWarpgroup;

template <typename Engine, typename T, int kSlabs, int kColumns, FilterUse kUse>
class Pipeline {
 public:
  static constexpr int kPixels = tile_pixels(kSlabs);
  static constexpr int kRowBytes = Engine::kRowBytes;
  static constexpr int kSteps = kRowBytes / kStepBytes;
  static constexpr int kChunk = kRowBytes / static_cast<int>(sizeof(T));
  static constexpr bool kSplits = can_split(kSlabs, kColumns);
  static constexpr int kFilterBytes = kColumns * kRowBytes;

  struct Work {
    int first_pixel, column_tile;
    Phases phases;
    Span span;
    int first_row, end_row;  // of the kernel
    int whole_tile, split, first_chunk, end_chunk;
  };

  const ConvParams& p;
  Ring filters, strips;

  DACONV_DEVICE explicit Pipeline(const ConvParams& params)
      : p(params),
        filters(filter_memory(), kFilterBytes, p.filter_stages, barriers()),
        strips(strip_memory(), p.strip_stage_bytes, p.strip_stages, barriers() + kBarrierRoom / 2) {
  }

  // Calls consume(work) in the consumer warps, for each of the block's tiles.
  template <typename Consume>
  DACONV_DEVICE void run(const Consume& consume) {
    static constexpr int kProducerRegisters = 88;
    static constexpr int kConsumerRegisters = 208;
    filters.init(Engine::kFetchThreads, kTileWarps);
    strips.init(kWarpgroup, kTileWarps);
    Engine::prepare(&p.source.map);
    __syncthreads();
    await_earlier_kernels();
    if (uniform_warp_index() < kWarpgroup / kWarp) {
      Engine::template become_producer<kProducerRegisters>();
      for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) produce(work_of(tile));
      ptx::wait_for_copies();
    } else {
      Engine::template become_consumer<kConsumerRegisters>();
      for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) consume(work_of(tile));
      if constexpr (Engine::kFamily == Family::kSm90) ptx::wait_for_boxes();
    }
  }

  // Calls visit(kernel row, first tap in it, count of taps). Each such group takes one strip for
  // each chunk.
  template <typename Visit>
  DACONV_DEVICE void for_each_tap_group(const Work& work, const Visit& visit) const {
    for (int row = work.first_row; row < work.end_row; ++row) {
      for (int column = 0; column < work.phases.x.taps; column += p.strip.taps) {
        visit(row, column, min(p.strip.taps, work.phases.x.taps - column));
      }
    }
  }

  // A consumer warp's first pixel within the tile.
  static DACONV_DEVICE int warp_offset() {
    return (warp_index() - kWarpgroup / kWarp) * kSlabs * kSlabPixels;
  }

  // Where in a strip this lane points ldmatrix for a group's first tap, before the swizzle.
  DACONV_DEVICE int own_offset(const Work& work, int slab) const {
    const int pixel = slab_pixel(lane_index() % 8, lane_index() / 8 % 2);
    const int row = work.span.row(p.sweep, p.strip, warp_offset() + slab * kSlabPixels + pixel);
    return row * kRowBytes + lane_index() / 16 * kVectorBytes;
  }

  // The same as an address, for any tap.
  DACONV_DEVICE uint32_t own_address(int offset, int tap) const {
    return strips.data() + swizzle<kRowBytes>(offset + tap * p.sweep.x.step * kRowBytes);
  }

  template <int kCount>
  static DACONV_DEVICE void load_fragments(Fragment (&slab)[kCount], uint32_t address,
                                           int first_step = 0) {
#pragma unroll
    for (int step = 0; step < kCount; ++step) {
      ptx::load_matrices(slab[step], address ^ (first_step + step) * kStepBytes);
    }
  }

  // Each quad's two weights lie in the order of its rows.
  DACONV_DEVICE uint32_t tap_weights(int tap, int slot) const {
    return strips.data() + p.strip.walk.rows * kRowBytes + (tap * kPixels + slot) * sizeof(float);
  }

 private:
  DACONV_DEVICE uint32_t filter_memory() const { return tile_memory() + p.staging_bytes; }
  DACONV_DEVICE uint32_t strip_memory() const {
    return filter_memory() + p.filter_stages * kFilterBytes;
  }
  DACONV_DEVICE uint32_t barriers() const {
    return strip_memory() + p.strip_stages * p.strip_stage_bytes;
  }

  DACONV_DEVICE Work work_of(int tile) const {
    const Sweep& sweep = p.sweep;
    const int split = kSplits ? p.by_splits.peel(tile) : 0;
    const int whole_tile = tile;
    const auto chunk_of = [&](int part) {
      return kSplits ? p.by_splits.quotient(part * p.filter.chunks) : part * p.filter.chunks;
    };
    const int column_tile = p.by_column_tiles.peel(tile);
    // Phases differ in cost, so each block gets all of them in turn.
    int turn = p.by_phases.peel(tile);
    turn += tile;
    const Phases phases = sweep.phases(p.by_phases.peel(turn));
    Work work{tile * kPixels,
              column_tile,
              phases,
              Span(sweep, tile * kPixels, kPixels),
              0,
              phases.y.taps,
              whole_tile,
              split,
              chunk_of(split),
              chunk_of(split + 1)};

    // With a large dilation, whole kernel rows fall outside the image.
    const Position first = sweep.locate(work.first_pixel);
    const Position last = sweep.locate(work.first_pixel + kPixels - 1);
    if (kUse == FilterUse::kConvolve && first.sample == last.sample) {
      const auto source = [&](int y, int row) { return sweep.y.source(phases.y, y, row); };
      work.first_row = source(last.y, 0) < 0 ? 1 : 0;
      work.end_row -= source(first.y, work.end_row - 1) >= sweep.y.source_size ? 1 : 0;
    }
    return work;
  }

  // One producer thread's view of the table, for one pixel and tap group.
  struct TapCursor {
    const float* first;
    int source_x;  // never inside where the pixel or the kernel row is not
  };

  DACONV_DEVICE TapCursor tap_cursor(const Work& work, int pixel, int row, int column) const {
    const Position at = p.sweep.locate(work.first_pixel + pixel);
    const Site site = p.sweep.site(work.phases, at, row, column);
    const bool exists = at.sample < p.sweep.batch && p.sweep.y.inside(site.y);
    return {p.table + site.table, exists ? site.x : p.sweep.x.source_size};
  }

  DACONV_DEVICE void copy_tap_weights(const TapCursor& cursor, int pixel, int taps) const {
    const int slot = pixel ^ pixel / 8 % 2;
#pragma unroll
    for (int tap = 0; tap < kStripTaps; ++tap) {
      if (tap >= taps) break;
      ptx::copy_float(tap_weights(tap, slot), cursor.first + tap * p.sweep.table_step(),
                      p.sweep.x.inside(cursor.source_x + tap * p.sweep.x.step));
    }
  }

  DACONV_DEVICE void fetch_filters(const char* first, int taps) {
    const int64_t tap_bytes = int64_t{p.sweep.x.tap_step} * p.filter.chunks * kFilterBytes;
#pragma unroll 1
    for (int tap = 0; tap < taps; ++tap, first += tap_bytes) {
      filters.wait_until_empty();
      Engine::fetch(filters.data(), first, kFilterBytes, filters.full());
      Engine::end_fetch(filters.full());
      filters.advance();
    }
  }

  DACONV_DEVICE void produce(const Work& work) {
    const Filter::Channels channels = p.filter.channels(work.column_tile, kColumns);
    for_each_tap_group(work, [&](int row, int column, int taps) {
      const StripLoader<Engine, T, kRowBytes, kPixels> loader(p.sweep, p.strip, work.phases,
                                                              work.span, row, column);
      TapCursor cursors[kSlabs];
#pragma unroll
      for (int i = 0; i < kSlabs; ++i) {
        cursors[i] = tap_cursor(work, i * kWarpgroup + threadIdx.x, row, column);
      }
      const int64_t tap =
          int64_t{work.column_tile} * p.sweep.taps + p.sweep.filter_tap(work.phases, row, column);
      const char* filter =
          p.filter.tiles + (tap * p.filter.chunks + work.first_chunk) * kFilterBytes;

#pragma unroll 1
      for (int chunk = work.first_chunk; chunk < work.end_chunk; ++chunk, filter += kFilterBytes) {
        strips.wait_until_empty();
        loader.copy(strips.data(), p.source, channels.first_source + chunk * kChunk, strips.full());
        if constexpr (kUse == FilterUse::kConvolve) {
#pragma unroll
          for (int i = 0; i < kSlabs; ++i) {
            copy_tap_weights(cursors[i], i * kWarpgroup + threadIdx.x, taps);
          }
        }
        ptx::arrive_after_copies(strips.full());
        strips.advance();
        if (Engine::fetches()) fetch_filters(filter, taps);
      }
    });
  }
};

// Calls `run` with std::integral_constant<size_t, tile>, for an index into kTiles.
template <typename Function, size_t... kIndices>
void with_tile(int tile, const Function& run, std::index_sequence<kIndices...> /*all*/) {
  ((tile == kIndices ? run(std::integral_constant<size_t, kIndices>{}) : void()), ...);
}

template <Family kFamily>
using EngineOf = std::conditional_t<kFamily == Family::kSm90, Sm90, Sm80>;

}  // namespace daconv
