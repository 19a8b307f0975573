// A tile's tap weights, from depth.
#pragma once

#include <limits>

#include "cpu/patch.h"
#include "cpu/table_terms.h"

namespace daconv::cpu {

template <typename Real>
class DepthWeigher {
 public:
  // `sweep` is a pass's depth sweep.
  DepthWeigher(const SimilarityArgs& args, const Sweep& sweep, const Tile& largest)
      : args_(args),
        sweep_(sweep),
        patch_(sweep, largest, 1, false, std::numeric_limits<Real>::quiet_NaN()) {}

  // `to` has a channel for each tap, and adjacent columns.
  void weigh(const Tile& tile, const View& to) {
    const Geometry& g = args_.geometry;
    const Real alpha = alpha_of<Real>(args_), missing = static_cast<Real>(args_.missing);
    patch_.move_to(tile);
    patch_.load({{const_cast<void*>(args_.depth), g.in_area(), 0, g.x.in, 1}, args_.dtype}, 0, 1);
    patch_.change_each([missing](Real value) { return known_or_nan(value, missing); });

    const int64_t* offsets = patch_.tap_offsets();
    const int width = static_cast<int>(sweep_.x.taps.size()) - 1;
    const int taps = (static_cast<int>(sweep_.y.taps.size()) - 1) * width;
    for (int n = 0; n < tile.samples; ++n) {
      const Real* window = patch_.at(n, 0, 0);
      for (int tap = 0; tap < taps; ++tap) {
        kernels<Real>().likeness({tile.rows, tile.columns, window + offsets[sweep_.taps() - 1],
                                  window + offsets[tap + tap / width], patch_.view().y, alpha,
                                  to.at<Real>(n, tap, 0, 0), to.y});
      }
    }
  }

 private:
  const SimilarityArgs& args_;
  const Sweep& sweep_;
  Patch<Real> patch_;
};

}  // namespace daconv::cpu
