// Depthwise layers, pooling and per-pixel filters are stencils that lean on the L1 cache.
//
// A thread takes a run of channels in a column of kRows pixels, and kTaps taps of one kernel column
// at a time, so that each source row that it loads serves several of them. Adjacent lanes take the
// runs of a slab of channels, and then adjacent columns. In NCHW a slab is one run.
#pragma once

#include "cuda/depthwise/depthwise_filter.h"
#include "cuda/layout/pixels.h"
#include "cuda/ptx/global.cuh"
#include "cuda/taps/table.cuh"

namespace daconv {

constexpr int kRows = 4;
constexpr int kStencilThreads = 128;
constexpr int kShortRun = 4;

// On each multiprocessor. More taps and channels need more registers.
template <typename R, int kTaps>
constexpr int kStencilBlocks = R::kSize <= 2 ? (kTaps < 5 ? 7 : 5) : (kTaps < 5 ? 4 : 3);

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

  // A row of the filter, or ones.
  template <bool kWeighted>
  static DACONV_DEVICE Vector<Number, kSize> weights(const DepthwiseFilter& filter, int row,
                                                     int channel) {
    Vector<Number, kSize> values;
    if constexpr (kWeighted) {
      const Number* const from =
          ptx::advanced(static_cast<const Number*>(filter.rows), row * filter.pitch + channel);
#pragma unroll
      for (int first = 0; first < kSize; first += kPerVector<Number>) {
        const auto part = ptx::load_if<Vector<Number>>(true, from + first);
#pragma unroll
        for (int i = 0; i < kPerVector<Number>; ++i) values.at[first + i] = part.at[i];
      }
    } else {
#pragma unroll
      for (Number& value : values.at) value = 1;
    }
    return values;
  }
};

// The first pixel of a column, and which of its window's subpixels it is.
struct Column : Position {
  int subpixel;
};

// A thread's `count` channels, from `first` on.
struct Channels {
  int first, count, group;
};

// The columns of pixels, numbered over (sample, band of kRows rows, subpixel row, x, subpixel
// column). Backward, a column has all of the subpixels as its sources. Where a kernel has
// kWeighted, it knows that there are no subpixels or groups, and that the table is not narrow.
struct Stencil {
  Sweep sweep;
  Subpixels source;
  Table table;
  int channels, group_channels, columns;
  int64_t source_step, table_step;  // from one row of a strand to the next
  Divider by_bands, by_subpixels;

  Stencil(const ConvShape& shape, const Sweep& of, const View& from, const Table& taps)
      : sweep(of),
        source(from, of.backward ? shape.upsample : 1),
        table(taps),
        channels(shape.in_channels),
        group_channels(shape.table_channels()),
        by_bands(ceil_div(of.y.positions, kRows)),
        by_subpixels(of.backward ? 1 : shape.upsample) {
    source_step = sweep.y.stride * source.view.y;
    table_step = table.tap_step * sweep.y.tap_step * sweep.kernel_width +
                 (sweep.backward ? sweep.y.step * table.entries.view.y : 0);
    columns = sweep.batch * by_bands.divisor() * sweep.x.positions * by_subpixels.divisor() *
              by_subpixels.divisor();
  }

  template <bool kWeighted>
  DACONV_DEVICE Column top(int column) const {
    const int across = kWeighted ? 0 : by_subpixels.peel(column);
    const int x = sweep.by_width.peel(column);
    const int down = kWeighted ? 0 : by_subpixels.peel(column);
    const int band = by_bands.peel(column);
    return {{column, band * kRows, x}, down * by_subpixels.divisor() + across};
  }
};

// What a column of pixels reads for kTaps taps, from kernel row `row` down. Tap r of pixel i is
// runs[r + i]. Whatever lies outside the image is zero.
template <typename R, int kTaps, bool kWeighted>
struct Strand {
  using T = typename R::T;
  using Number = typename R::Number;

  R runs[kRows + kTaps - 1];
  Number factors[kTaps][kRows];

  // False, with nothing loaded, where the taps' column is outside the image.
  template <bool kWithFactors = true>
  DACONV_DEVICE bool load(const Stencil& p, const Phases& phases, const Column& top,
                          const Channels& channels, int row, int column) {
    const Sweep& sweep = p.sweep;
    const Position first{top.sample, sweep.y.source(phases.y, top.y, row),
                         sweep.x.source(phases.x, top.x, column)};
    if (!sweep.x.inside(first.x)) return false;
    const int subpixel = kWeighted ? 0 : top.subpixel;
    const auto load_rows = [&](const auto& inside, const auto& exists) {
      const T* source = p.source.at<T>(first, channels.first, subpixel);
#pragma unroll
      for (int j = 0; j < kRows + kTaps - 1; ++j, source += p.source_step) {
        runs[j].load(inside(j), source, p.source.view.c, channels.count);
      }
      if constexpr (kWithFactors) {
        const Position window{top.sample, sweep.backward ? first.y : top.y,
                              sweep.backward ? first.x : top.x};
        const int64_t entry =
            p.table.entries.offset(window, kWeighted ? 0 : channels.group, subpixel) +
            sweep.filter_tap(phases, row, column) * p.table.tap_step;
        if constexpr (!kWeighted && sizeof(T) == 2) {
          if (p.table.is_narrow) return load_factors<T>(p, entry, inside, exists);
        }
        load_factors<Number>(p, entry, inside, exists);
      }
    };
    const auto inside = [&](int j) { return sweep.y.inside(first.y + j * sweep.y.stride); };
    const auto exists = [&](int i) { return top.y + i < sweep.y.positions; };
    const auto always = [](int /*row*/) { return true; };
    // Testing each load would cost as much as the arithmetic.
    if (kTaps > 1 && inside(0) && inside(kRows + kTaps - 2) && exists(kRows - 1)) {
      load_rows(always, always);
    } else {
      load_rows(inside, exists);
    }
    return true;
  }

 private:
  template <typename Entry, typename Inside, typename Exists>
  DACONV_DEVICE void load_factors(const Stencil& p, int64_t entry, const Inside& inside,
                                  const Exists& exists) {
    const View& view = p.table.entries.view;
    const Entry* table = static_cast<const Entry*>(view.data) + entry;
    Entry entries[kTaps][kRows];
#pragma unroll
    for (int r = 0; r < kTaps; ++r, table += p.table_step) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Entry* const from =
            i == 0 ? table : ptx::advanced(table, static_cast<int>(view.y), i * sizeof(Entry));
        entries[r][i] = ptx::load_if<Entry>(inside(r + i) && exists(i), from);
      }
    }
#pragma unroll
    for (int i = 0; i < kTaps * kRows; ++i)
      factors[i / kRows][i % kRows] = widen(entries[i / kRows][i % kRows]);
  }
};

// Calls call(a Run, std::integral_constant<int, kTaps>). Runs are kLongest channels at most, and
// stay within a group.
template <int kLongest, bool kWeighted, typename Function>
void with_stencil(const ConvShape& shape, const Sweep& sweep, const View& source,
                  const View& target, const Function& call) {
  const bool slides = sweep.y.stride == 1 && sweep.y.step == 1 && sweep.y.phases == 1;
  const int taps = slides ? sweep.y.phase[0].taps : 1;
  const auto with_taps = [&](auto run) {
    using R = decltype(run);
    // Local correlation. In 16 bits the band family has it.
    if constexpr (!kWeighted && R::kSize == kShortRun && sizeof(typename R::T) == 4) {
      if (taps % 9 == 0) return call(run, std::integral_constant<int, 9>{});
    }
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
    if constexpr (!kWeighted) {
      if (shape.table_channels() == 1) return with_taps(Run<T, 1, false>{});
      // Such as optical flow, where the registers of a longer run would leave too few loads in
      // flight.
      if (shape.table_channels() == 2 && taps == 3) {
        return call(Run<T, 2, false>{}, std::integral_constant<int, 3>{});
      }
    }
    if (shape.table_channels() % kSize == 0 &&
        has_runs(input, input_extent(shape), shape.dtype, kSize) &&
        has_runs(output, output_extent(shape), shape.dtype, kSize)) {
      return with_taps(Run<T, kSize, true>{});
    }
    with_taps(Run<T, kShortRun, false>{});
  });
}

}  // namespace daconv
