// A warp's part of a tile on the tensor cores: (channels, sources) times the band. It loads each
// source row once, for all of its target rows that the row is linked to.
#pragma once

#include "cuda/band/band_links.cuh"

namespace daconv {

// Entry is the table's type.
template <typename T, typename Entry, int kProducts>
class ByProducts {
 public:
  DACONV_DEVICE ByProducts(const BandPlan& plan, const BandTile& tile, const BandLinks& links)
      : p(plan), tile_(tile), links_(links) {
    aim(tile.start);
  }

  // The zeros around the band turn any NaN or infinity among the sources into NaN.
  DACONV_DEVICE void add(BandSums<kProducts>& sums) {
#pragma unroll 1
    for (int step = 0; step < p.steps; ++step) {
      if (p.steps > 1) aim(tile_.start + step * kBandSources);
      links_.for_each_source_row(sources_, [&](uint32_t from, const int (&links)[kBandRows]) {
        Fragment sources[kProducts];
#pragma unroll
        for (int i = 0; i < kProducts; ++i) {
          load_box_matrices<true>(sources[i], p.source.planar,
                                  from + i * kBandChannels * p.source.channel_pitch);
        }
#pragma unroll
        for (int row = 0; row < kBandRows; ++row) {
          if (links[row] >= 0) add_row(sums[row], sources, links[row]);
        }
      });
    }
  }

  DACONV_DEVICE void stage(const BandSums<kProducts>& sums) const {
    const uint32_t first =
        box_address(p.target, quad_index(), tile_.row, tile_.column + 2 * quad_lane());
    const auto for_each_pair = [&](const auto& store) {
#pragma unroll
      for (int i = 0; i < kBandRows * 2 * kProducts; ++i) {
        const int row = i % kBandRows;
        const int pair = i / kBandRows;
        store(first + 8 * pair * p.target.channel_pitch + row * p.target.row_pitch,
              narrow_pair<T>(sums[row][2 * pair], sums[row][2 * pair + 1]));
      }
    };
    if (p.target.planar) {
      for_each_pair([](uint32_t to, uint32_t pair) { ptx::store<kWordBytes>(to, pair); });
    } else {
      for_each_pair([&](uint32_t to, uint32_t pair) {
        ptx::store<2>(to, pair);
        ptx::store<2>(to + p.target.column_pitch, pair >> 16);
      });
    }
  }

 private:
  // At the sources from column `start` of their box on.
  DACONV_DEVICE void aim(int start) {
    picks_[0] = picks_[1] = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int source = start + 2 * quad_lane() + i % 2 + i / 2 * 8;
      const bool in_band = links_.find_entry(entries_[i], tile_.column + quad_index(), source);
      // Outside the band it is bytes 2 and 3, which are zeros.
      picks_[i / 2] |= (in_band ? 0x10 + i % 2 * 0x44 : 0x32) << i % 2 * 8;
    }
    const int matrix = lane_index() / 8;
    sources_ = matrix_address(p.source, matrix % 2 * 8, 0, start + matrix / 2 * 8);
  }

  DACONV_DEVICE void add_row(float (&sums)[4 * kProducts], const Fragment (&sources)[kProducts],
                             int link) const {
    const auto multiply = [&](const uint32_t (&halves)[4]) {
      const uint32_t low = __byte_perm(halves[0], halves[1], picks_[0]);
      const uint32_t high = __byte_perm(halves[2], halves[3], picks_[1]);
#pragma unroll
      for (int i = 0; i < kProducts; ++i) ptx::mma<T>(sums + 4 * i, sources[i], low, high);
    };
    uint32_t entries[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) entries[i] = ptx::load_word<sizeof(Entry)>(entries_[i] + link);
    if constexpr (sizeof(Entry) == 4) {
      // A float32 entry goes in as two bfloat16 numbers: its upper half, and what that leaves.
      uint32_t left[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        left[i] = narrow_pair<T>(
            __uint_as_float(entries[i]) - __uint_as_float(entries[i] & 0xffff0000U), 0);
        entries[i] >>= 16;
      }
      multiply(left);
    }
    multiply(entries);
  }

  const BandPlan& p;
  const BandTile& tile_;
  const BandLinks& links_;
  uint32_t entries_[4], sources_;  // the lane's addresses
  uint32_t picks_[2];              // for each pair of entries, the bytes that __byte_perm takes
};

}  // namespace daconv
