// Depthwise layers and pooling are stencils that lean on the L1 cache.
//
// A thread takes a run of channels in a column of kRows pixels, and kTaps taps of one kernel column
// at a time, so that each source row that it loads serves several of them. Adjacent lanes take the
// runs of a slab of channels, and then adjacent columns. In NCHW a slab is one run.
#pragma once

#include "cuda/depthwise/depthwise_filter.h"
#include "cuda/layout/pixels.h"
#include "cuda/ptx/global.cuh"

namespace daconv {

constexpr int kRows = 4;
constexpr int kStencilThreads = 128;
constexpr int kShortRun = 4;

// On each multiprocessor. More taps need more registers.
template <int kTaps>
constexpr int kStencilBlocks = kTaps < 5 ? 4 : 3;

// Channels that are read with one load or, without kIsVector, one by one at any stride.
template <typename Element, int kCount, bool kIsVector>
struct Run {
  using T = Element;
  using Number = Real<T>;
  static constexpr int kSize = kCount;
  using Values = Number[kSize];

  std::conditional_t<kIsVector, Vector<uint32_t, kSize * sizeof(T) / 4>, Vector<T, kSize>> raw;

  // `count` is how many channels there are from `from` on.
  DACONV_DEVICE void load(bool exists, const T* from, int64_t stride, int count) {
    if constexpr (kIsVector) {
      raw = ptx::load_if<decltype(raw)>(exists, from);
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i, from += stride) {
        raw.at[i] = ptx::load_if<T>(exists && (i == 0 || i < count), from);
      }
    }
  }

  DACONV_DEVICE Number operator[](int index) const {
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

  static DACONV_DEVICE void load_filter(Values& to, const DepthwiseFilter& filter, int row,
                                        int channel) {
    const Number* const from =
        ptx::advanced(static_cast<const Number*>(filter.rows), row * filter.pitch + channel);
#pragma unroll
    for (int first = 0; first < kSize; first += kPerVector<Number>) {
      const auto part = ptx::load_if<Vector<Number>>(true, from + first);
#pragma unroll
      for (int i = 0; i < kPerVector<Number>; ++i) to[first + i] = part.at[i];
    }
  }
};

// The columns of pixels, numbered over (sample, band of kRows rows, x).
struct Stencil {
  Sweep sweep;
  View source;
  const void* table;
  int channels, columns;
  int64_t source_step, table_step;  // from one row of a strand to the next
  Divider by_bands;

  Stencil(const Sweep& of, const View& from, const void* taps, int channel_count)
      : sweep(of), source(from), table(taps), channels(channel_count) {
    source_step = sweep.y.stride * from.y;
    table_step = sweep.table_row_step();
    by_bands = Divider(ceil_div(sweep.y.positions, kRows));
    columns = sweep.batch * by_bands.divisor() * sweep.x.positions;
  }

  DACONV_DEVICE Position top(int column) const {
    const int x = sweep.by_width.peel(column);
    const int band = by_bands.peel(column);
    return {column, band * kRows, x};
  }
};

// What a column of pixels reads for kTaps taps, from kernel row `row` down. Tap r of pixel i is
// runs[r + i]. Whatever lies outside the image is zero.
template <typename R, int kTaps>
struct Strand {
  R runs[kRows + kTaps - 1];
  typename R::Number factors[kTaps][kRows];

  // False, with nothing loaded, where the taps' column is outside the image.
  template <bool kWeighted = true>
  DACONV_DEVICE bool load(const Stencil& p, const Phases& phases, const Position& top, int channel,
                          int row, int column) {
    const Sweep& sweep = p.sweep;
    const Site first = sweep.site(phases, top, row, column);
    if (!sweep.x.inside(first.x)) return false;
    const auto inside = [&](int j) { return sweep.y.inside(first.y + j * sweep.y.stride); };
    const auto exists = [&](int i) { return top.y + i < sweep.y.positions; };
    const auto always = [](int /*row*/) { return true; };
    // Testing each load would cost as much as the arithmetic.
    if (kTaps > 1 && inside(0) && inside(kRows + kTaps - 2) && exists(kRows - 1)) {
      load_rows<kWeighted>(p, top, first, channel, always, always);
    } else {
      load_rows<kWeighted>(p, top, first, channel, inside, exists);
    }
    return true;
  }

 private:
  template <bool kWeighted, typename Inside, typename Exists>
  DACONV_DEVICE void load_rows(const Stencil& p, const Position& top, const Site& first,
                               int channel, const Inside& inside, const Exists& exists) {
    using Number = typename R::Number;
    const auto* source = p.source.at<typename R::T>(top.sample, channel, first.y, first.x);
#pragma unroll
    for (int j = 0; j < kRows + kTaps - 1; ++j, source += p.source_step) {
      runs[j].load(inside(j), source, p.source.c, p.channels - channel);
    }
    if constexpr (kWeighted) {
      const Number* table = static_cast<const Number*>(p.table) + first.table;
#pragma unroll
      for (int r = 0; r < kTaps; ++r, table += p.table_step) {
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const Number* const from =
              i == 0 ? table : ptx::advanced(table, p.sweep.x.table_size, i * sizeof(Number));
          factors[r][i] = ptx::load_if<Number>(inside(r + i) && exists(i), from);
        }
      }
    }
  }
};

// Calls call(a Run, std::integral_constant<int, kTaps>). Runs are kLongest channels at most.
template <int kLongest, typename Function>
void with_stencil(const ConvShape& shape, const Sweep& sweep, const View& source,
                  const View& target, const Function& call) {
  const bool slides = sweep.y.stride == 1 && sweep.y.step == 1 && sweep.y.phases == 1;
  const auto with_taps = [&](auto run) {
    const int taps = slides ? sweep.y.phase[0].taps : 1;
    if (taps % 7 == 0) return call(run, std::integral_constant<int, 7>{});
    if (taps % 5 == 0) return call(run, std::integral_constant<int, 5>{});
    if (taps % 3 == 0) return call(run, std::integral_constant<int, 3>{});
    call(run, std::integral_constant<int, 1>{});
  };
  if (shape.dtype == DType::kFloat64) {
    return call(Run<double, kShortRun, false>{}, std::integral_constant<int, 1>{});
  }
  with_tensor_core_type(shape.dtype, [&](auto type) {
    using T = decltype(type);
    static constexpr int kSize = kLongest < kPerVector<T> ? kLongest : kPerVector<T>;
    const View& input = sweep.backward ? target : source;
    const View& output = sweep.backward ? source : target;
    if (has_runs(input, input_extent(shape), shape.dtype, kSize) &&
        has_runs(output, output_extent(shape), shape.dtype, kSize)) {
      return with_taps(Run<T, kSize, true>{});
    }
    with_taps(Run<T, kShortRun, false>{});
  });
}

}  // namespace daconv
