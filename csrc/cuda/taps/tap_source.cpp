#include "cuda/taps/tap_source.h"

namespace daconv {
namespace {

TapSource::Steps table_steps(const AxisSweep& axis, int pitch, bool backward) {
  return {pitch, backward ? pitch : 0, {0, axis.source_size}};
}

TapSource::Steps depth_steps(const AxisSweep& axis, int pitch) {
  const int64_t step = int64_t{axis.target_step} * pitch;
  // A stride too long for an int leaves one position.
  return {axis.positions > 1 ? static_cast<int>(step * axis.stride) : 0, step,
          axis.sources_with_depth()};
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
