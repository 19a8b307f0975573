// How the rows of the weighted columns, one for each tap and input channel, are cut into chunks.
#pragma once

#include <algorithm>

#include "cpu/parts.h"
#include "cpu/pass.h"

namespace daconv::cpu {

struct Chunking {
  // With a register block's pixels, this many fit the first-level cache.
  static constexpr int kRows = 160;

  explicit Chunking(const Pass& pass)
      : groups{pass.groups, std::clamp(kChannelUnit / pass.inputs, 1, pass.groups)} {
    const int all_taps = pass.sweep.taps(), width = static_cast<int>(pass.sweep.x.taps.size());
    const int units = std::max(kRows / kChannelUnit / all_taps, 1);
    channels = even_parts(pass.inputs, units * kChannelUnit, kChannelUnit);
    taps = even_parts(all_taps, std::max(kRows / channels.size / width, 1) * width, width);
  }

  int rows() const { return taps.size * channels.size; }

  Parts groups;  // narrow groups are loaded together
  Parts channels{};
  Parts taps{};  // whole rows of the kernel
};

}  // namespace daconv::cpu
