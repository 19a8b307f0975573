// A warp's part of a tile in float32 arithmetic, tap by tap. A lane takes one column and a quarter
// of the channels.
#pragma once

#include "cuda/band/band_links.cuh"

namespace daconv {

template <typename T, typename Entry, int kProducts>
class ByTaps {
 public:
  DACONV_DEVICE ByTaps(const BandPlan& plan, const BandTile& tile, const BandLinks& links)
      : p(plan), tile_(tile), links_(links) {}

  DACONV_DEVICE void add(BandSums<kProducts>& sums) const {
    const int target = tile_.targets.x + own_column();
    const int end = p.x.end_source(target) - tile_.sources.x;
#pragma unroll 1
    for (int column = p.x.first_source(target) - tile_.sources.x; column < end; ++column) {
      uint32_t entry = 0;
      if (!links_.find_entry(entry, own_column(), column)) continue;
      const uint32_t first = box_address(p.source, first_channel(), 0, column);
      links_.for_each_source_row(first, [&](uint32_t from, const int (&links)[kBandRows]) {
        float sources[kChannels], entries[kBandRows];
#pragma unroll
        for (int i = 0; i < kChannels; ++i)
          sources[i] = read<T>(from + further(i) * p.source.channel_pitch);
#pragma unroll
        for (int row = 0; row < kBandRows; ++row)
          entries[row] = read<Entry>(entry + max(links[row], 0));
#pragma unroll
        for (int row = 0; row < kBandRows; ++row) {
          if (links[row] < 0) continue;
#pragma unroll
          for (int i = 0; i < kChannels; ++i) sums[row][i] += entries[row] * sources[i];
        }
      });
    }
  }

  DACONV_DEVICE void stage(const BandSums<kProducts>& sums) const {
    const uint32_t first = box_address(p.target, first_channel(), tile_.row, own_column());
#pragma unroll
    for (int i = 0; i < kBandRows * kChannels; ++i) {
      const int row = i % kBandRows;
      ptx::store<sizeof(T)>(
          first + further(i / kBandRows) * p.target.channel_pitch + row * p.target.row_pitch,
          factor_word<T>(sums[row][i / kBandRows], 0));
    }
  }

 private:
  static constexpr int kChannels = 4 * kProducts;

  DACONV_DEVICE int own_column() const { return tile_.column + lane_index() % kBandColumns; }

  // The lane's channels, in an order that keeps the lanes in different banks.
  DACONV_DEVICE int first_channel() const {
    return lane_index() / kBandColumns * (p.source.planar ? 2 : 1);
  }
  DACONV_DEVICE int further(int index) const {
    return index / 2 * 8 + index % 2 * (p.source.planar ? 1 : 4);
  }

  template <typename Element>
  static DACONV_DEVICE float read(uint32_t address) {
    const uint32_t word = ptx::load_word<sizeof(Element)>(address);
    return unpack<Element>(&word, 0);
  }

  const BandPlan& p;
  const BandTile& tile_;
  const BandLinks& links_;
};

}  // namespace daconv
