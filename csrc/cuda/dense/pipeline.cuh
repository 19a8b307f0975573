// The main loop that the convolution and the tap gradient share.
//
// A block stays resident and takes tile after tile. Its first warpgroup produces: for each kernel
// row and chunk of channels it loads a strip with its tap weights into one ring, and a filter tile
// for each tap into another. The other two warpgroups consume.
#pragma once

#include <utility>

#include "cuda/dense/ring.cuh"
#include "cuda/dense/strip.cuh"
#include "cuda/dense/tile_weigher.cuh"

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
    bool is_half;  // the second consumer warpgroup has no pixels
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
    if (!p.filter.tiles) Engine::prepare(&p.filter_map);
    __syncthreads();
    await_earlier_kernels();
    if (uniform_warp_index() < kWarpgroup / kWarp) {
      Engine::template become_producer<kProducerRegisters>();
      // On sm90 one warp drives TMA, and must not wait for the others' loads.
      if constexpr (Engine::kFamily == Family::kSm80) {
        produce<true, kHasWeights>();
      } else if (Engine::fetches()) {
        produce<true, false>();
      } else {
        produce<false, kHasWeights>();
      }
      ptx::wait_for_copies();
    } else {
      Engine::template become_consumer<kConsumerRegisters>();
      for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
        const Work work = work_of(tile);
        if (work.is_half && uniform_warp_index() >= 2 * kWarpgroup / kWarp) {
          sit_out(work);
        } else {
          consume(work);
        }
      }
      if constexpr (Engine::kFamily == Family::kSm90) ptx::wait_for_boxes();
    }
  }

  // Calls visit(kernel row, first tap in it, count of taps). Each such group takes one strip for
  // each chunk.
  template <typename Visit>
  DACONV_DEVICE void for_each_tap_group(const Work& work, const Visit& visit) const {
    for (int row = work.first_row; row < work.end_row; ++row) {
      for (int column = 0; column < work.phases.x.taps; column += p.strip.taps) {
        visit(row, column, group_taps(work, column));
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

  // The same for any tap, after the swizzle.
  DACONV_DEVICE uint32_t at_tap(int offset, int tap) const {
    return swizzle<kRowBytes>(offset + tap * p.sweep.x.step * kRowBytes);
  }

  template <int kCount>
  static DACONV_DEVICE void load_fragments(Fragment (&slab)[kCount], uint32_t address,
                                           int first_step = 0) {
#pragma unroll
    for (int step = 0; step < kCount; ++step) {
      ptx::load_matrices(slab[step], address ^ (first_step + step) * kStepBytes);
    }
  }

  // Where in a strip's stage TileWeigher's factors are.
  DACONV_DEVICE uint32_t factor_offset(int tap, int slot) const {
    return p.strip.walk.rows * kRowBytes + (tap * kPixels + slot) * sizeof(float);
  }

 private:
  static constexpr bool kHasWeights = kUse == FilterUse::kConvolve;
  static constexpr int kWeighers = kWarpgroup - (Engine::kFamily == Family::kSm90 ? kWarp : 0);

  DACONV_DEVICE int group_taps(const Work& work, int column) const {
    return min(p.strip.taps, work.phases.x.taps - column);
  }

  DACONV_DEVICE void sit_out(const Work& work) {
    for_each_tap_group(work, [&](int /*row*/, int /*column*/, int taps) {
      for (int chunk = work.first_chunk; chunk < work.end_chunk; ++chunk) {
        strips.wait_until_full();
        strips.release();
        for (int tap = 0; tap < taps; ++tap) {
          filters.wait_until_full();
          filters.release();
        }
      }
    });
  }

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
    const bool is_half = tile >= p.whole_pixel_tiles;
    const int first_pixel = (tile + min(tile, p.whole_pixel_tiles)) * (kPixels / 2);
    Work work{first_pixel,
              column_tile,
              phases,
              Span(sweep, first_pixel, kPixels),
              0,
              phases.y.taps,
              whole_tile,
              split,
              chunk_of(split),
              chunk_of(split + 1),
              is_half};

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

  // The first tap's tile lies at `packed` or, if the weight is read in place, at `inner` in it.
  DACONV_DEVICE void fetch_filters(const Work& work, int taps, const char* packed, int inner) {
    const int64_t tap_bytes = int64_t{p.sweep.x.tap_step} * p.filter.chunks * kFilterBytes;
#pragma unroll 1
    for (int i = 0; i < taps; ++i, packed += tap_bytes, inner += p.filter.bundles.sources) {
      filters.wait_until_empty();
      if (Engine::kFamily == Family::kSm90 && !p.filter.tiles) {
        Sm90::fetch_filter_box(filters.data(), &p.filter_map, inner,
                               work.column_tile * (kColumns / kSpanOutputs), kFilterBytes,
                               filters.full());
      } else {
        Engine::fetch(filters.data(), packed, kFilterBytes, filters.full());
      }
      Engine::end_fetch(filters.full());
      filters.advance();
    }
  }

  // The tap gradient's consumers are about to load this tile of grad_output themselves.
  DACONV_DEVICE void prefetch_grads(const Work& work, const Filter::Channels& channels) const {
    constexpr int kPixelLines = kColumns * sizeof(T) / kLineBytes;
#pragma unroll
    for (int done = 0; done < kPixels * kPixelLines; done += kWarpgroup) {
      const int pixel = work.first_pixel + (done + threadIdx.x) / kPixelLines;
      const int channel =
          channels.first_target + threadIdx.x % kPixelLines * kLineBytes / sizeof(T);
      if (pixel < p.sweep.pixels() && channel < channels.target_end) {
        ptx::prefetch(pixel_at(p.grad_output, pixel) + channel * sizeof(T));
      }
    }
  }

  template <bool kCopies, bool kWeighs>
  DACONV_DEVICE void produce() {
    const Weigher weigher(p.taps, p.sweep);
#pragma unroll 1
    for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
      produce_tile<kCopies, kWeighs>(work_of(tile), weigher);
    }
  }

  template <bool kCopies, bool kWeighs>
  DACONV_DEVICE void produce_tile(const Work& work, const Weigher& weigher) {
    const Filter::Channels channels = p.filter.channels(work.column_tile, kColumns);
    if constexpr (kUse == FilterUse::kTapGrad) prefetch_grads(work, channels);
    TileWeigher<T, kPixels, kWeighers, kWeighs> weights(weigher, p.sweep, work.phases,
                                                        work.first_pixel);
    const auto load_group = [&](int row, int column) {
      if (row < work.end_row) weights.load(row, column, group_taps(work, column));
    };
    load_group(work.first_row, 0);
    for_each_tap_group(work, [&](int row, int column, int taps) {
      const StripLoader<Engine, T, kRowBytes, kPixels> loader(p.sweep, p.strip, work.phases,
                                                              work.span, row, column);
      const int first_tap = p.sweep.filter_tap(work.phases, row, column);
      const char* const packed =
          p.filter.tiles +
          (int64_t{work.column_tile} * p.sweep.taps + first_tap) * p.filter.chunks * kFilterBytes;
      const int inner = first_tap * p.filter.bundles.sources;
      weights.weigh(taps);
      const bool ends_row = column + taps == work.phases.x.taps;
      load_group(ends_row ? row + 1 : row, ends_row ? 0 : column + taps);

#pragma unroll 1
      for (int chunk = work.first_chunk; chunk < work.end_chunk; ++chunk) {
        strips.wait_until_empty();
        if (kCopies)
          loader.copy(strips.data(), p.source, channels.first_source + chunk * kChunk,
                      strips.full());
        // Once round the ring, every stage holds these factors.
        if (kWeighs && chunk - work.first_chunk < p.strip_stages) {
          weights.store(strips.data() + factor_offset(0, 0), taps);
          Engine::end_stage(strips.full());
        } else {
          Engine::end_fetch(strips.full());
        }
        strips.advance();
        if (kCopies)
          fetch_filters(work, taps, packed + chunk * int64_t{kFilterBytes}, inner + chunk * kChunk);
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
