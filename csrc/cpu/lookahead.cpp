#include "cpu/lookahead.h"

#include <algorithm>

#include "cpu/scratch.h"

namespace daconv::cpu {

void Lookahead::add(const Image& image, const Extent& extent) {
  if (lines_.empty()) {
    lines_.resize(kMostLines);
    clear();
  }
  const int64_t bytes = element_bytes(image.dtype);
  Runs runs = ordered_runs(image.view, image.view, extent);
  // Pixels that share cache lines count as one run.
  if (runs[1].count > 1 && runs[1].from * bytes <= kCacheLineBytes)
    runs = {runs[1], runs[2], runs[3], Run{1, 0, 0}};
  // Repeated or scattered elements are not worth listing.
  if (runs[0].from == 0 || runs[0].from * bytes > kCacheLineBytes) return;
  const int64_t last_byte = (runs[0].count - 1) * runs[0].from * bytes;
  const char** next = lines_.data() + (upcoming_.end - lines_.data());
  const char** limit = lines_.data() + kMostLines - (last_byte / kCacheLineBytes + 2);
  if (last_byte / kCacheLineBytes + 2 > static_cast<int64_t>(kMostLines)) return;
  for (int64_t i = 0; i < runs[3].count; ++i) {
    for (int64_t j = 0; j < runs[2].count; ++j) {
      for (int64_t k = 0; k < runs[1].count && next <= limit; ++k) {
        const char* start = static_cast<const char*>(image.view.data) +
                            (i * runs[3].from + j * runs[2].from + k * runs[1].from) * bytes;
        const auto skew =
            static_cast<int64_t>(reinterpret_cast<uintptr_t>(start) % kCacheLineBytes);
        *next++ = start;
        for (int64_t at = kCacheLineBytes - skew; at <= last_byte; at += kCacheLineBytes) {
          *next++ = start + at;
        }
      }
    }
  }
  upcoming_.end = next;
}

}  // namespace daconv::cpu
