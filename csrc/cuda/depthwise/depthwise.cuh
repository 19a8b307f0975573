// Depthwise layers and pooling are stencils that lean on the L1 cache.
//
// A thread takes a run of channels: threadIdx.x picks the run within the block's slab of channels,
// and threadIdx.y the pixels. In NCHW a slab is one run, so that the lanes lie along pixels.
#pragma once

#include "cuda/device.cuh"
#include "cuda/pixels.h"
#include "cuda/sweep.h"

namespace daconv {

// A run is one vector where the layout allows, and otherwise four channels with any stride.
template <typename Element, bool kIsVector>
struct Run {
  using T = Element;
  static constexpr int kSize = kIsVector ? kPerVector<T> : 4;
  using Values = Real<T>[kSize];

  std::conditional_t<kIsVector, Words, Vector<T, kSize>> raw;

  // `count` is how many channels exist from `from` on.
  DACONV_DEVICE void load(const T* from, int64_t stride, int count) {
    if constexpr (kIsVector) {
      raw = load_words(from);
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) raw.at[i] = i == 0 || i < count ? from[i * stride] : T{};
    }
  }

  DACONV_DEVICE Real<T> operator[](int index) const {
    if constexpr (kIsVector) {
      return unpack<T>(raw.at, index);
    } else {
      return widen(raw.at[index]);
    }
  }

  static DACONV_DEVICE void store(T* to, int64_t stride, int count, const Values& values) {
    if constexpr (kIsVector) {
      store_vector(to, values);
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i < count) to[i * stride] = narrow<T>(values[i]);
      }
    }
  }
};

// Calls `call` with a value of the Run type.
template <typename Function>
void with_run(DType dtype, bool vectors, const Function& call) {
  with_type(dtype, [&](auto type) {
    if (vectors) return call(Run<decltype(type), true>{});
    call(Run<decltype(type), false>{});
  });
}

inline bool has_vectors(const View& view, const Extent& extent, DType dtype) {
  return has_runs(view, extent, dtype, vector_size(dtype));
}

inline bool has_vectors(const ConvGradArgs& args) {
  return has_vectors(args.input, input_extent(args.shape), args.shape.dtype) &&
         has_vectors(args.grad_output, output_extent(args.shape), args.shape.dtype);
}

// For kernels that sum across lanes: the runs of a slab, as a power of two.
constexpr int kMostSlabRuns = 8;

inline int slab_runs(const View& view, int runs) {
  int count = 1;
  while (view.c == 1 && count < kMostSlabRuns && count < runs) count *= 2;
  return count;
}

// A slab's weights for some taps, in shared memory, laid out so that lanes read adjacent vectors.
template <typename R>
class SharedWeights {
 public:
  using Number = Real<typename R::T>;
  static constexpr int kPart = kPerVector<Number>;

  static DACONV_HOST_DEVICE int tap_pitch(int runs) { return runs * R::kSize + kPart; }
  static int bytes(int runs, int taps) { return tap_pitch(runs) * taps * sizeof(Number); }

  // For the whole block. Without a weight, the filter is all ones.
  static DACONV_DEVICE void stage(const View& weight, const Divider& by_width, int first_channel,
                                  int channels, int first_tap, const Divider& by_taps) {
    const int count = by_taps.divisor() * blockDim.x * R::kSize;
#pragma unroll 4
    for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < count; i += blockDim.x * blockDim.y) {
      int channel = i;
      const int tap = by_taps.peel(channel);
      int row = first_tap + tap;
      const int column = by_width.peel(row);
      Number value = 1;
      if (weight.data && first_channel + channel < channels) {
        value = widen(*weight.at<typename R::T>(first_channel + channel, 0, row, column));
      }
      *at(tap, channel / R::kSize, channel % R::kSize) = value;
    }
    __syncthreads();
  }

  static DACONV_DEVICE void load(typename R::Values& to, int tap) {
#pragma unroll
    for (int first = 0; first < R::kSize; first += kPart) {
      const auto part = bits_as<Vector<Number>>(load_words(at(tap, threadIdx.x, first)));
#pragma unroll
      for (int i = 0; i < kPart; ++i) to[first + i] = part.at[i];
    }
  }

 private:
  static DACONV_DEVICE Number* at(int tap, int run, int index) {
    extern __shared__ __align__(kVectorBytes) char weight_bytes[];
    return reinterpret_cast<Number*>(weight_bytes) + tap * tap_pitch(blockDim.x) +
           (index / kPart * blockDim.x + run) * kPart + index % kPart;
  }
};

// The gradient kernels take this many taps at a time.
constexpr int kTapBatch = 9;

// Where those taps lie, from a window's first.
struct TapOffsets {
  int y[kTapBatch], x[kTapBatch];

  DACONV_DEVICE TapOffsets(const Sweep& sweep, const Divider& by_width, int first_tap) {
#pragma unroll
    for (int i = 0; i < kTapBatch; ++i) {
      int row = first_tap + i;
      x[i] = by_width.peel(row) * sweep.x.step;
      y[i] = first_tap + i < sweep.taps ? row * sweep.y.step : -static_cast<int>(kMaxCount);
    }
  }

  DACONV_DEVICE bool inside(const Sweep& sweep, const Site& first, int i) const {
    return sweep.y.inside(first.y + y[i]) && sweep.x.inside(first.x + x[i]);
  }
  DACONV_DEVICE int64_t offset(const View& input, int i) const {
    return y[i] * input.y + x[i] * input.x;
  }
};

}  // namespace daconv
