#include "cuda/dense/dense.h"
#include "cuda/taps/weigher.cuh"

namespace daconv {
namespace {

struct Repair {
  Sweep sweep;
  View source, weight, target;
  TapSource taps;
  const void* bias;
  const unsigned* flag;
  int target_channels, group_sources, group_targets;
};

template <typename T>
DACONV_DEVICE float by_definition(const Repair& p, const Phases& phases, const Position& at,
                                  int channel) {
  const int first_source = channel / p.group_targets * p.group_sources;
  const int64_t weight_step = p.sweep.backward ? p.weight.n : p.weight.c;
  float sum = p.bias ? widen(static_cast<const T*>(p.bias)[channel]) : 0.F;
  const Weigher weigher(p.taps, p.sweep);
  const float own = weigher.load_own(phases, at);
  for (int row = 0; row < phases.y.taps; ++row) {
    for (int column = 0; column < phases.x.taps; ++column) {
      const Site site = p.sweep.site(phases, at, row, column);
      if (!site.inside) continue;
      const int tap = p.sweep.filter_tap(phases, row, column);
      const T* source = p.source.at<T>(at.sample, first_source, site.y, site.x);
      const T* weight = p.weight.at<T>(p.sweep.backward ? first_source : channel,
                                       p.sweep.backward ? channel % p.group_targets : 0,
                                       tap / p.sweep.kernel_width, tap % p.sweep.kernel_width);
      const float tap_weight =
          weigher.weight(own, weigher.load(weigher.pixel(at), weigher.tap(phases, row, column)));
#pragma unroll 1
      for (int i = 0; i < p.group_sources; ++i) {
        sum += widen(weight[i * weight_step]) * (tap_weight * widen(source[i * p.source.c]));
      }
    }
  }
  return sum;
}

template <typename T>
__global__ __launch_bounds__(kBlock) void repair_kernel(const __grid_constant__ Repair p) {
  await_earlier_kernels();
  if (*p.flag == 0) return;
  const int64_t count = int64_t{p.sweep.pixels()} * p.target_channels;
  for (int phase = 0; phase < p.sweep.phase_count(); ++phase) {
    const Phases phases = p.sweep.phases(phase);
    for (int64_t i = global_index(); i < count; i += gridDim.x * kBlock) {
      const auto channel = static_cast<int>(i % p.target_channels);
      const Position at = p.sweep.locate(static_cast<int>(i / p.target_channels));
      T* const pixel = p.sweep.target<T>(p.target, phases, at);
      if (!pixel || isfinite(widen(pixel[channel * p.target.c]))) continue;
      pixel[channel * p.target.c] = narrow<T>(by_definition<T>(p, phases, at, channel));
    }
  }
}

}  // namespace

void repair_leaks(const Gpu& gpu, const Pass& pass, const Sweep& sweep, const unsigned* flag) {
  constexpr int kBlocksPerMultiprocessor = 2;
  const Repair params{sweep,
                      pass.source,
                      pass.weight,
                      pass.target,
                      TapSource(pass.taps, sweep),
                      pass.bias,
                      flag,
                      pass.target_channels,
                      pass.source_channels / pass.shape.groups,
                      pass.target_channels / pass.shape.groups};
  const Grid grid{kBlocksPerMultiprocessor * gpu.multiprocessors, kBlock};
  with_tensor_core_type(pass.shape.dtype, [&](auto type) {
    launch(gpu, repair_kernel<decltype(type)>, grid, params);
  });
}

}  // namespace daconv
