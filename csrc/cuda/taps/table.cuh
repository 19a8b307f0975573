// A table of tap weights, or its gradient, with any strides and a part for each group of channels.
#pragma once

#include "cuda/runtime/device.cuh"
#include "cuda/runtime/divider.h"

namespace daconv {

// A tensor that has `upsample` squared pixels for each window, numbered row by row.
struct Subpixels {
  View view;  // from window to window
  int64_t down, across;
  Divider by_upsample;

  Subpixels(const View& fine, int upsample)
      : view{fine.data, fine.n, fine.c, fine.y * upsample, fine.x * upsample},
        down(upsample > 1 ? fine.y : 0),
        across(upsample > 1 ? fine.x : 0),
        by_upsample(upsample) {}

  DACONV_DEVICE int64_t offset(const Position& window, int channel, int subpixel) const {
    const int column = by_upsample.peel(subpixel);
    return view.offset(window.sample, channel, window.y, window.x) + subpixel * down +
           column * across;
  }
  template <typename T>
  DACONV_DEVICE T* at(const Position& window, int channel, int subpixel) const {
    return static_cast<T*>(view.data) + offset(window, channel, subpixel);
  }
};

struct Table {
  Subpixels entries;  // of the first tap, with a channel for each group
  int64_t tap_step;
  bool is_narrow;

  Table(const ConvShape& shape, const void* data, const TableStrides& strides)
      : entries({const_cast<void*>(data), strides.n, strides.group, strides.y, strides.x},
                shape.upsample),
        tap_step(strides.tap),
        is_narrow(shape.narrow_table) {}

  // T is the input's type.
  template <typename T>
  DACONV_DEVICE Real<T> load(int64_t entry) const {
    if (sizeof(T) == 2 && is_narrow) return widen(static_cast<const T*>(entries.view.data)[entry]);
    return static_cast<const Real<T>*>(entries.view.data)[entry];
  }
};

}  // namespace daconv
