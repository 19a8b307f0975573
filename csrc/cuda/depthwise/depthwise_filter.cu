#include "cuda/depthwise/depthwise_filter.h"
#include "cuda/runtime/device.cuh"
#include "require.h"

namespace daconv {
namespace {

struct Packing {
  View weight;
  const void* bias;
  void* rows;
  void* narrow_rows;
  int channels, taps;
  Divider by_pitch, by_kernel_width;
};

template <typename T>
__global__ __launch_bounds__(kBlock) void depthwise_filter_kernel(const Packing p) {
  await_earlier_kernels();
  auto tap = static_cast<int>(global_index());
  const int channel = p.by_pitch.peel(tap);
  if (tap > p.taps) return;
  Real<T> value = 0;
  if (channel < p.channels && tap < p.taps) {
    const int column = p.by_kernel_width.peel(tap);
    value = widen(*p.weight.at<T>(channel, 0, tap, column));
  } else if (channel < p.channels && tap == p.taps && p.bias) {
    value = widen(static_cast<const T*>(p.bias)[channel]);
  }
  static_cast<Real<T>*>(p.rows)[global_index()] = value;
  static_cast<T*>(p.narrow_rows)[global_index()] = narrow<T>(value);
}

}  // namespace

PackedDepthwiseFilter::PackedDepthwiseFilter(const Gpu& gpu, const Pass& pass) {
  constexpr int kLongestRun = 8;
  const Geometry& g = pass.shape.geometry;
  const int pitch = round_up(pass.source_channels, kLongestRun);
  const int64_t count = int64_t{g.taps() + 1} * pitch;
  require(count <= kMaxCount, "the padded depthwise filter is over the limit of ", kMaxCount);
  with_type(pass.shape.dtype, [&](auto type) {
    using T = decltype(type);
    memory_ = Scratch(gpu, count * int64_t{sizeof(Real<T>) + sizeof(T)});
    void* const narrow_rows = memory_.as<Real<T>>() + count;
    filter_ = {memory_.as<void>(), narrow_rows, pitch};
    launch(gpu, depthwise_filter_kernel<T>, thread_for_each(count),
           Packing{pass.weight, pass.bias, memory_.as<void>(), narrow_rows, pass.source_channels,
                   g.taps(), Divider(pitch), Divider(g.x.kernel)});
  });
}

}  // namespace daconv
