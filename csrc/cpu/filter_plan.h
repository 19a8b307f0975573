// The tasks of the filter's gradient. Each sums one block of the filter over one split of the
// pixels. Splits depend on the shape alone, so the bits do not depend on the number of threads.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/chunking.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"
#include "cpu/tiling.h"

namespace daconv::cpu {

constexpr TileLimits kDenseTile{256, 80};
constexpr TileLimits kDepthwiseTile{256, 32};

struct FilterBlock {
  Range groups, outputs, inputs;
};

// A block's sums lie as [group][chunk's channels][tap][channel][output], and then those of the
// bias. A depthwise layer counts as one group with one input.
template <typename Real>
struct FilterPlan {
  FilterPlan(const Pass& pass, bool with_filter, int threads)
      : depthwise(pass.depthwise()),
        taps(with_filter ? pass.sweep.taps() : 0),
        chunking(pass),
        tiling(pass.sweep, depthwise ? kDepthwiseTile : kDenseTile),
        splits(plan_splits(pass)),
        groups(depthwise ? Parts{1, 1} : chunking.groups) {
    // From the most efficient to the most numerous.
    struct Size {
      int outputs, rows;
    };
    constexpr std::array<Size, 6> kSizes = {
        {{256, 320}, {128, 320}, {128, 160}, {64, 160}, {32, 160}, {16, 160}}};
    constexpr int kDepthwiseOutputs = 128;
    for (const Size size : kSizes) {
      const int limit = groups.size > 1 ? pass.outputs : size.outputs;
      outputs = depthwise
                    ? even_parts(pass.groups, std::min(limit, kDepthwiseOutputs), kChannelUnit)
                    : even_parts(pass.outputs, limit, kChannelUnit);
      const int channels = taps > 0 ? std::max(size.rows / taps, 1) : pass.inputs;
      const int unit = chunking.channels.size;
      inputs = even_parts(pass.inputs, std::max(channels / unit, 1) * unit, unit);
      if (enough_tasks(2 * blocks() * splits.count(), threads)) break;
    }
    stride = padded_stride<Real>(outputs.size);
  }

  // Each split costs a copy of the filter, which has to be cleared and added up.
  Parts plan_splits(const Pass& pass) const {
    constexpr int64_t kMostSplits = 64, kFewestPixels = 512, kMostWeights = 1 << 20;
    const int64_t lanes = depthwise ? round_up(pass.groups, kChannelUnit)
                                    : int64_t{pass.groups} * round_up(pass.outputs, kChannelUnit);
    const int64_t weights = lanes * pass.inputs * pass.sweep.taps();
    const int64_t wanted =
        std::min({kMostSplits, pass.sweep.pixels() / kFewestPixels, kMostWeights / weights + 1});
    const int tiles = static_cast<int>(tiling.count());
    return {tiles, ceil_div(tiles, std::max(static_cast<int>(wanted), 1))};
  }

  int64_t blocks() const { return int64_t{groups.count()} * outputs.count() * inputs.count(); }
  FilterBlock block(int64_t index) const {
    const Range block_inputs = inputs.take(index);
    const Range block_outputs = outputs.take(index);
    return {groups[index], block_outputs, block_inputs};
  }
  int first_output(const FilterBlock& block) const {
    return block.groups.first * outputs.total + block.outputs.first;
  }

  // Where the sums of a group's channels start. Both count from the block's first.
  int64_t offset(int group, int channel) const {
    return (int64_t{group} * inputs.size + channel) * taps * stride;
  }
  int64_t bias_offset() const { return offset(groups.size, 0); }
  int64_t block_size() const { return bias_offset() + groups.size * stride; }

  bool depthwise;
  int taps;
  Chunking chunking;
  Tiling tiling;
  Parts splits, groups, outputs{}, inputs{};
  int64_t stride = 0;
};

}  // namespace daconv::cpu
