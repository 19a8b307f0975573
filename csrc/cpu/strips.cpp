#include "cpu/strips.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace daconv::cpu {

Strip Strip::clipped(const Walk& walk) const {
  const auto before = [&](int64_t limit) {
    const int64_t steps = ceil_div<int64_t>(std::max<int64_t>(limit - source, 0), walk.step);
    return static_cast<int>(std::min<int64_t>(steps, count));
  };
  const int skipped = before(0);
  return {source + int64_t{skipped} * walk.step, slot + skipped, before(walk.sources) - skipped};
}

Strips::Strips(const Walk& walk, int targets) : tap_slots(walk.taps.size()) {
  const auto phase_and_offset = [&](size_t tap) {
    const int64_t offset = walk.taps[tap].offset;
    return std::make_pair((offset % walk.step + walk.step) % walk.step, offset);
  };
  std::vector<size_t> order(walk.taps.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::sort(order.begin(), order.end(),
            [&](size_t a, size_t b) { return phase_and_offset(a) < phase_and_offset(b); });

  for (const size_t tap : order) {
    const int64_t offset = walk.taps[tap].offset;
    if (strips.empty() || (offset - strips.back().source) % walk.step != 0 ||
        (offset - strips.back().source) / walk.step > strips.back().count) {
      strips.push_back({offset, slots, 0});
    }
    Strip& strip = strips.back();
    const int shift = static_cast<int>((offset - strip.source) / walk.step);
    tap_slots[tap] = strip.slot + shift;
    strip.count = shift + targets;
    slots = strip.slot + strip.count;
  }
}

}  // namespace daconv::cpu
