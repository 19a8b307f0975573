// Forward pass and input gradient: (channels, sources) times the band. A warp loads each source row
// once, for all of its target rows that the row is linked to.
#include "cuda/band/box.cuh"
#include "cuda/kernels.h"

namespace daconv {
namespace {

// Entry is the table's type. A chunk has kTiles products' channels.
template <typename T, typename Entry, int kTiles>
class BandConvolve {
 public:
  DACONV_DEVICE explicit BandConvolve(const BandPlan& plan) : p(plan), tile_(plan, kBandRows) {}

  DACONV_DEVICE void run() {
    list_links();
    await_earlier_kernels();
    Corner table = tile_.targets;
    table.y = p.y.backward ? tile_.sources.y : table.y;
    table.x = p.y.backward ? tile_.sources.x : table.x;
    load_box(p.table, table);
    const int first = tile_.split * p.split_chunks * p.chunk;
    const int end = min(first + p.split_chunks * p.chunk, p.group_channels);
#pragma unroll 1
    for (int channel = first; channel < end; channel += p.chunk) {
      if (channel > first) __syncthreads();
      load_box(p.source, from_channel(tile_.sources, channel));
      ptx::wait_for_copies();
      __syncthreads();
      Sums sums = {};
#pragma unroll 1
      for (int step = 0; step < p.steps; ++step) multiply(sums, tile_.start + step * kBandSources);
      if (!all_finite(sums)) repair(sums);
      __syncthreads();
      stage(sums);
      __syncthreads();
      store_box(p.target, from_channel(tile_.targets, channel));
    }
  }

 private:
  using Sums = float[kBandRows][4 * kTiles];
  static constexpr int kNoLink = -1;

  DACONV_DEVICE uint32_t link_address(int source_row, int row) const {
    return box_memory() + p.links_byte + (source_row * p.y.tile + row) * kWordBytes;
  }

  // For each pair of rows: where their kernel row starts in the table box.
  DACONV_DEVICE void list_links() const {
    const int row = tile_.row + lane_index() % kBandRows;
    const int lanes = p.by_warp_columns.divisor() * kWarp / kBandRows;
    for (int source_row =
             tile_.column / kBandColumns * kWarp / kBandRows + lane_index() / kBandRows;
         source_row < p.source_rows; source_row += lanes) {
      const int tap = p.y.tap(tile_.targets.y + row, tile_.sources.y + source_row);
      const int entry = tap * p.x.axis.kernel * p.table.channel_pitch +
                        (p.y.backward ? source_row : row) * p.table.row_pitch;
      ptx::store<kWordBytes>(link_address(source_row, row), tap < 0 ? kNoLink : entry);
    }
  }

  // For a pair of columns: the address of their entry, less that of the link. Outside the band it
  // is that of some other entry.
  DACONV_DEVICE bool find_entry(uint32_t& address, int column, int source_column) const {
    const int tap = p.x.tap(tile_.targets.x + column, tile_.sources.x + source_column);
    address = box_address(p.table, max(tap, 0), 0, p.x.backward ? source_column : column);
    return tap >= 0;
  }

  DACONV_DEVICE Interval source_rows() const {
    const int first = p.y.first_source(tile_.targets.y + tile_.row);
    return {first - tile_.sources.y,
            p.y.end_source(tile_.targets.y + tile_.row + kBandRows - 1) - first};
  }

  static DACONV_DEVICE void add_products(float (&sums)[4 * kTiles],
                                         const Fragment (&sources)[kTiles],
                                         const uint32_t (&entries)[4], const bool (&in_band)[4]) {
    const auto add = [&](uint32_t low, uint32_t high) {
#pragma unroll
      for (int i = 0; i < kTiles; ++i) ptx::mma<T>(sums + 4 * i, sources[i], low, high);
    };
    if constexpr (sizeof(Entry) == 2) {
      // Bytes 2 and 3 are zeros.
      const auto pair = [&](int i) {
        return __byte_perm(entries[i], entries[i + 1],
                           (in_band[i] ? 0x10 : 0x32) | (in_band[i + 1] ? 0x5400 : 0x3200));
      };
      add(pair(0), pair(2));
    } else {
      // A float32 entry goes in as two numbers: rounded, and what the rounding left.
      uint32_t rounded[2], left[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float low = in_band[2 * i] ? __uint_as_float(entries[2 * i]) : 0;
        const float high = in_band[2 * i + 1] ? __uint_as_float(entries[2 * i + 1]) : 0;
        rounded[i] = narrow_pair<T>(low, high);
        left[i] =
            narrow_pair<T>(low - unpack<T>(rounded, 2 * i), high - unpack<T>(rounded, 2 * i + 1));
      }
      add(left[0], left[1]);
      add(rounded[0], rounded[1]);
    }
  }

  // The sources from column `start` of their box on.
  DACONV_DEVICE void multiply(Sums& sums, int start) const {
    uint32_t addresses[4];
    bool in_band[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      in_band[i] = find_entry(addresses[i], tile_.column + quad_index(),
                              start + 2 * quad_lane() + i % 2 + i / 2 * 8);
    }
    const Interval rows = source_rows();
    const int matrix = lane_index() / 8;
    uint32_t source = matrix_address(p.source, matrix % 2 * 8, rows.first, start + matrix / 2 * 8);
    uint32_t link = link_address(rows.first, tile_.row);
#pragma unroll 1
    for (int left = once(rows.size); left > 0;
         --left, source += p.source.row_pitch, link += p.y.tile * kWordBytes) {
      uint32_t links[kBandRows];
      ptx::load_vector(links, link);
      Fragment sources[kTiles];
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        load_box_matrices<true>(sources[i], p.source.planar,
                                source + i * kBandChannels * p.source.channel_pitch);
      }
#pragma unroll
      for (int row = 0; row < kBandRows; ++row) {
        if (static_cast<int>(links[row]) == kNoLink) continue;
        uint32_t entries[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          entries[i] = ptx::load_word<sizeof(Entry)>(addresses[i] + links[row]);
        add_products(sums[row], sources, entries, in_band);
      }
    }
  }

  // The channel and the column of the tile behind a lane's sum number `index`.
  static DACONV_DEVICE int own_channel(int index) { return index / 2 * 8 + quad_index(); }
  DACONV_DEVICE int own_column(int index) const {
    return tile_.column + 2 * quad_lane() + index % 2;
  }

  template <typename Element>
  static DACONV_DEVICE float read(uint32_t address) {
    const uint32_t word = ptx::load_word<sizeof(Element)>(address);
    return unpack<Element>(&word, 0);
  }

  // The zeros around the band turn a NaN or infinity of any source into NaN, so these sums are
  // worked out again from their own taps alone.
  DACONV_DEVICE void repair(Sums& sums) const {
    const Interval rows = source_rows();
#pragma unroll 1
    for (int own = 0; own < kBandRows * 4 * kTiles; ++own) {
      const int index = own % (4 * kTiles);
      float sum = 0;
#pragma unroll 1
      for (int column = tile_.start; column < tile_.start + p.steps * kBandSources; ++column) {
        uint32_t entry = 0;
        if (!find_entry(entry, own_column(index), column)) continue;
#pragma unroll 1
        for (int row = rows.first; row < rows.first + rows.size; ++row) {
          const uint32_t link = ptx::load_word(link_address(row, tile_.row + own / (4 * kTiles)));
          if (static_cast<int>(link) == kNoLink) continue;
          sum += read<Entry>(entry + link) *
                 read<T>(box_address(p.source, own_channel(index), row, column));
        }
      }
#pragma unroll
      for (int i = 0; i < kBandRows * 4 * kTiles; ++i) {
        if (i == own) sums[i / (4 * kTiles)][i % (4 * kTiles)] = sum;
      }
    }
  }

  DACONV_DEVICE void stage(const Sums& sums) const {
#pragma unroll
    for (int i = 0; i < kBandRows * 4 * kTiles; i += 2) {
      const int row = i / (4 * kTiles);
      const int index = i % (4 * kTiles);
      const uint32_t pair = narrow_pair<T>(sums[row][index], sums[row][index + 1]);
      const uint32_t to = box_address(p.target, own_channel(index), tile_.row + row, own_column(0));
      if (p.target.planar) {
        ptx::store<kWordBytes>(to, pair);
      } else {
        ptx::store<2>(to, pair);
        ptx::store<2>(to + p.target.column_pitch, pair >> 16);
      }
    }
  }

  const BandPlan& p;
  BandTile tile_;
};

template <typename T, typename Entry, int kTiles>
__global__ __launch_bounds__((kTiles == 1 ? kMostBandWarps : 12) * kWarp,
                             2) void band_convolve_kernel(const __grid_constant__ BandPlan p) {
  if constexpr (kCompilingSm80) BandConvolve<T, Entry, kTiles>(p).run();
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
