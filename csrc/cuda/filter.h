// Packs a weight into the exact bytes that the tensor-core kernels want in shared memory: padded,
// swizzled, rounded to TF32, and with its channels in the order of the lanes that use them.
#pragma once

#include "cuda/context.h"
#include "cuda/divider.h"
#include "cuda/sweep.h"

namespace daconv {

// Narrow groups are merged into bundles, each a dense convolution with a block-diagonal filter.
// The last bundle may be short.
struct Bundles {
  int merged, count;
  int sources, targets;  // channels in each
};

Bundles bundle_groups(int groups, int group_sources, int group_targets, DType dtype);

enum class FilterUse : std::uint8_t {
  kConvolve,  // a tile's rows are target channels, and its depth is source channels
  kTapGrad,   // the other way round
};

// Tiles are ordered (bundle, column tile, tap, chunk). Each covers `columns` target channels and
// one chunk of `row_bytes` of source channels.
struct FilterLayout {
  FilterUse use;
  bool folded;  // for stems: one tap, whose source channels are (tap, kStemChannels)
  int row_bytes, columns;
  Bundles bundles;
  int counters = 1;
};

struct Filter {
  const char* tiles;
  const float* bias;   // `columns` for each column tile
  unsigned* counters;  // cleared: one for leaks between groups, then some for split tiles
  int chunks;
  Divider by_bundle_tiles;
  Bundles bundles;
  int target_channels;

  struct Channels {
    int first_source, first_target, target_end;
  };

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

class PackedFilter {
 public:
  PackedFilter(const Gpu& gpu, const Pass& pass, const FilterLayout& layout);

  [[nodiscard]] const Filter& filter() const { return filter_; }

 private:
  Scratch memory_;
  Filter filter_;
};

}  // namespace daconv
