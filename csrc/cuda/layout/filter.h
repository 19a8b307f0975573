// Packs a weight into the exact bytes that the tensor-core kernels want in shared memory: padded,
// swizzled, rounded to TF32, and with its channels in the order of the lanes that use them.
#pragma once

#include "cuda/layout/sweep.h"
#include "cuda/runtime/context.h"
#include "cuda/runtime/divider.h"

namespace daconv {

// Narrow groups are merged into bundles, each a dense convolution with a block-diagonal filter.
// The last bundle may be short.
struct Bundles {
  int merged, count;
  int sources, targets;  // channels in each
};

Bundles bundle_groups(int groups, int group_sources, int group_targets, DType dtype);

enum class FilterUse : std::uint8_t {
  kConvolve,  // a tile's rows are target channels, and its inner axis is source channels
  kTapGrad,   // the other way round
};

// Tiles are ordered (bundle, column tile, tap, chunk). Each covers `columns` target channels and
// one chunk of `row_bytes` of source channels.
struct FilterLayout {
  FilterUse use;
  bool folded;  // for stems: one tap, whose source channels are (tap, kStemChannels)
  int row_bytes, columns;
  Bundles bundles;
  int counters = 0;
  bool in_place = false;  // the kernel reads weight and bias where they are: see reads_in_place
};

// How bundles' target channels are cut into column tiles.
struct ColumnTiles {
  Bundles bundles;
  int target_channels;
  Divider by_bundle_tiles;

  struct Channels {
    int first_source, first_target, target_end;
  };

  ColumnTiles() = default;
  ColumnTiles(const Bundles& bundles, int target_channels, int columns)
      : bundles(bundles),
        target_channels(target_channels),
        by_bundle_tiles(ceil_div(bundles.targets, columns)) {}

  [[nodiscard]] DACONV_HOST_DEVICE int column_tiles() const {
    return bundles.count * by_bundle_tiles.divisor();
  }
  [[nodiscard]] DACONV_HOST_DEVICE Channels channels(int column_tile, int columns) const {
    const int within = by_bundle_tiles.peel(column_tile);
    const int end = (column_tile + 1) * bundles.targets;
    return {column_tile * bundles.sources, column_tile * bundles.targets + within * columns,
            end < target_channels ? end : target_channels};
  }
};

struct Filter : ColumnTiles {
  const char* tiles;  // null if in place
  const void* bias;   // `columns` for each column tile, of which `bias_size` exist in all
  int bias_size;
  unsigned* counters;  // cleared: one for leaks between groups, then some for split tiles
  int chunks;
};

class PackedFilter {
 public:
  PackedFilter(const Gpu& gpu, const Pass& pass, const FilterLayout& layout);

  [[nodiscard]] const Filter& filter() const { return filter_; }

 private:
  Scratch memory_;
  Filter filter_;
};

}  // namespace daconv
