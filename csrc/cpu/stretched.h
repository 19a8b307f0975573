// An upsampling pass whose coarse image has each pixel repeated along its row. The window is then
// dilated, and the table's rows are read as they lie instead of one subpixel at a time.
#pragma once

#include <algorithm>
#include <numeric>

#include "cpu/pass.h"
#include "cpu/scratch.h"

namespace daconv::cpu {

template <typename Real>
class Stretched {
 public:
  // Where the copy is small beside the table.
  static bool suits(const Pass& pass) {
    constexpr int64_t kTableOverCopy = 10;
    const Walk& x = pass.sweep.x;
    return pass.fine_columns > 1 &&
           kTableOverCopy * pass.table_channels <= int64_t{pass.sweep.taps()} * pass.fine_rows &&
           (int64_t{x.sources} + x.targets + std::ssize(x.taps)) * pass.fine_columns <= kMaxCount;
  }

  explicit Stretched(const Pass& original)
      : pass(original),
        repeats_(original.fine_columns),
        extent_(coarse_extent(original)),
        count_(int64_t{extent_.samples} * extent_.channels * extent_.rows * extent_.columns),
        copy_(count_ * repeats_) {
    Walk& x = pass.sweep.x;
    x.targets *= repeats_;
    x.sources *= repeats_;
    for (Walk::Tap& tap : x.taps) tap.offset *= repeats_;
    pass.fine_columns = 1;
    View fine = first_repeats();
    fine.x = 1;
    (pass.table_at_source ? pass.target : pass.source) = {fine, kDTypeOf<Real>};
    if (pass.table_at_source) return;
    load<Real>(original.source, first_repeats(), extent_);
    for_each_pixel([&](Real* first) { std::fill_n(first + 1, repeats_ - 1, *first); });
  }

  // After an input gradient.
  void add_up_into(const Image& target) const {
    for_each_pixel(
        [&](Real* first) { *first = std::accumulate(first, first + repeats_, Real{0}); });
    store<Real>(first_repeats(), target, extent_);
  }

  Pass pass;

 private:
  static Extent coarse_extent(const Pass& pass) {
    const auto size = [&](const Walk& walk) {
      return pass.table_at_source ? walk.targets : walk.sources;
    };
    return {pass.sweep.batch, pass.groups, size(pass.sweep.y), size(pass.sweep.x)};
  }

  View first_repeats() const {
    const int64_t row = int64_t{extent_.columns} * repeats_, plane = row * extent_.rows;
    return {copy_.data(), plane * extent_.channels, plane, row, repeats_};
  }

  template <typename Visit>
  void for_each_pixel(const Visit& visit) const {
    for (int64_t i = 0; i < count_; ++i) visit(copy_.data() + i * repeats_);
  }

  int repeats_;
  Extent extent_;
  int64_t count_;
  Scratch<Real> copy_;
};

}  // namespace daconv::cpu
