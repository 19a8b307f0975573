// The filter in the order in which the products read it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cpu/columns.h"
#include "cpu/threads.h"

namespace daconv::cpu {

// A matrix for each group, band of outputs and chunk, stored as [block of rows][depth][row].
// Rows are outputs and the depth is the chunk's rows, or the other way round if `transposed`.
template <typename Real>
class PackedFilter {
 public:
  PackedFilter(const Pass& pass, const Chunking& chunking, Parts bands, bool transposed)
      : chunking_(chunking),
        bands_(bands),
        matrix_size_(transposed ? int64_t{round_up(chunking.rows(), kBlockRows)} * bands.size
                                : int64_t{round_up(bands.size, kBlockRows)} * chunking.rows()),
        scratch_(index(pass.groups, 0, 0, 0) * matrix_size_) {
    constexpr double kCostPerWeight = 16;
    const int64_t count = index(pass.groups, 0, 0, 0);
    const std::vector<int64_t> tap_offsets = pass.filter_tap_offsets();
    const int threads = threads_for(kCostPerWeight * static_cast<double>(count * matrix_size_));
    share_tasks(count, threads, [&](Tasks& tasks) {
      Offsets outputs, inputs;
      while (tasks.next()) {
        list_offsets(pass, tap_offsets, tasks.index(), outputs, inputs);
        with_element_type<Real>(pass.filter.dtype, [&](auto type) {
          pack(static_cast<const decltype(type)*>(pass.filter.view.data),
               transposed ? inputs : outputs, transposed ? outputs : inputs,
               scratch_.data() + tasks.index() * matrix_size_);
        });
      }
    });
  }

  const Real* matrix(int group, int band, int channel_part, int tap_part) const {
    return scratch_.data() + index(group, band, channel_part, tap_part) * matrix_size_;
  }

 private:
  using Offsets = std::vector<int64_t>;

  int64_t index(int64_t group, int band, int channel_part, int tap_part) const {
    const int64_t slice = (group * bands_.count() + band) * chunking_.channels.count();
    return (slice + channel_part) * chunking_.taps.count() + tap_part;
  }

  void list_offsets(const Pass& pass, const Offsets& tap_offsets, int64_t index, Offsets& outputs,
                    Offsets& inputs) const {
    const Range taps = chunking_.taps.take(index);
    const Range channels = chunking_.channels.take(index);
    const Range band = bands_.take(index);
    outputs.clear();
    inputs.clear();
    for (int o = band.first; o < band.end(); ++o) {
      outputs.push_back(index * pass.filter_group + o * pass.filter.view.n);
    }
    for (int t = taps.first; t < taps.end(); ++t) {
      for (int c = channels.first; c < channels.end(); ++c) {
        inputs.push_back(tap_offsets[t] + c * pass.filter.view.c);
      }
    }
  }

  template <typename Element>
  static void pack(const Element* filter, const Offsets& rows, const Offsets& depth, Real* to) {
    for (size_t row = 0; row < rows.size(); row += kBlockRows) {
      const Element* from[kBlockRows];
      for (size_t i = 0; i < kBlockRows; ++i) {
        from[i] = filter + rows[std::min(row + i, rows.size() - 1)];
      }
      for (const int64_t offset : depth) {
        for (const Element* start : from) *to++ = static_cast<Real>(start[offset]);
      }
    }
  }

  Chunking chunking_;
  Parts bands_;
  int64_t matrix_size_;
  Scratch<Real> scratch_;
};

}  // namespace daconv::cpu
