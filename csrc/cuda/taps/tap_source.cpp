#include "cuda/taps/tap_source.h"

#include <algorithm>

namespace daconv {
namespace {

TapSource::Steps table_steps(const AxisSweep& axis, int pitch, bool backward) {
  return {pitch, backward ? pitch : 0, {0, axis.source_size}};
}

TapSource::Steps depth_steps(const AxisSweep& axis, int pitch) {
  const auto first_source_from = [&](int64_t coordinate) {
    const int64_t distance = std::max<int64_t>(coordinate - axis.tap_depth_origin, 0);
    return static_cast<int>(
        std::min<int64_t>(ceil_div<int64_t>(distance, axis.target_step), axis.source_size));
  };
  const int first = first_source_from(0);
  const int64_t step = int64_t{axis.target_step} * pitch;
  // A stride too long for an int leaves one position.
  return {axis.positions > 1 ? static_cast<int>(step * axis.stride) : 0,
          step,
          {first, first_source_from(axis.depth_size) - first}};
}

}  // namespace

TapSource::TapSource(const TapWeights& taps, const Sweep& sweep)
    : table(static_cast<const float*>(taps.table)) {
  if (table) {
    tap_step = sweep.table_area();
    sample_step = tap_step * sweep.taps;
    y = table_steps(sweep.y, sweep.x.table_size, sweep.backward);
    x = table_steps(sweep.x, 1, sweep.backward);
    return;
  }
  const int width = sweep.x.depth_size;
  depth = DepthMap<float>(*taps.similarity);
  origin = int64_t{sweep.y.tap_depth_origin} * width + sweep.x.tap_depth_origin;
  sample_step = int64_t{sweep.y.depth_size} * width;
  y = depth_steps(sweep.y, width);
  x = depth_steps(sweep.x, 1);
}

}  // namespace daconv
