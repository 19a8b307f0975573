// Copies between tensors and scratch memory, which convert the type and the layout on the way.
#pragma once

#include "cpu/simd/kernels.h"

namespace daconv::cpu {

template <typename V, typename From, typename To>
struct Copier {
  using Real = typename V::Real;
  static constexpr int64_t kLanes = V::kLanes;

  // `count` is what remains, and may exceed a vector.
  static V read(const From* from, int64_t count) {
    return count >= kLanes ? V::load(from) : V::load_first(from, static_cast<int>(count));
  }
  static V read_alternate(const From* from, int64_t count) {
    const int64_t span = 2 * count - 1;
    const V low = read(from, span);
    return V::template unzip<0>(low, span > kLanes ? read(from + kLanes, span - kLanes) : low);
  }
  static void write(const V& vector, To* to, int64_t count) {
    return count >= kLanes ? vector.store(to) : vector.store_first(to, static_cast<int>(count));
  }

  static void copy_row(const From* from, To* to, Run run) {
    if (run.to == 1 && run.from == 1) {
      for (int64_t i = 0; i < run.count; i += kLanes) {
        write(read(from + i, run.count - i), to + i, run.count - i);
      }
    } else if (run.to == 1 && run.from == 0) {
      const V repeated = V::all(static_cast<Real>(*from));
      for (int64_t i = 0; i < run.count; i += kLanes) write(repeated, to + i, run.count - i);
    } else if (run.to == 1 && run.from == 2) {
      for (int64_t i = 0; i < run.count; i += kLanes) {
        write(read_alternate(from + 2 * i, run.count - i), to + i, run.count - i);
      }
    } else {
      for (int64_t i = 0; i < run.count; ++i) {
        to[i * run.to] = static_cast<To>(static_cast<Real>(from[i * run.from]));
      }
    }
  }

  // Unzipping log2(kLanes) times transposes a square.
  static void transpose_registers(V (&square)[kLanes]) {
    constexpr int kRounds = kLanes == 16 ? 4 : kLanes == 8 ? 3 : kLanes / 2;
    DACONV_UNROLL for (int round = 0; round < kRounds; ++round) {
      V next[kLanes];
      DACONV_UNROLL for (int64_t i = 0; i < kLanes / 2; ++i) {
        next[i] = V::template unzip<0>(square[2 * i], square[2 * i + 1]);
        next[i + kLanes / 2] = V::template unzip<1>(square[2 * i], square[2 * i + 1]);
      }
      DACONV_UNROLL for (int64_t i = 0; i < kLanes; ++i) square[i] = next[i];
    }
  }

  // The source has stride `Step` along the rows, and the target is contiguous along the columns.
  template <bool Whole, int Step>
  static void transpose_square(const From* from, int64_t from_column, To* to, int64_t to_row,
                               int rows, int columns) {
    V square[kLanes];
    DACONV_UNROLL for (int i = 0; i < kLanes; ++i, from += from_column) {
      if (!Whole && i >= columns) {
        square[i] = V::all(0);
      } else if (Step == 2) {
        square[i] = read_alternate(from, rows);
      } else {
        square[i] = Whole ? V::load(from) : V::load_first(from, rows);
      }
    }
    transpose_registers(square);
    DACONV_UNROLL for (int i = 0; i < kLanes; ++i, to += to_row) {
      if (Whole || i < rows) write(square[i], to, Whole ? kLanes : columns);
    }
  }

  // Squares follow each other along the tensor's contiguous dimension, for the prefetcher.
  template <bool Loading>
  static void transpose(const From* from, To* to, Run rows, Run columns) {
    for (int64_t across = 0; across < (Loading ? columns : rows).count; across += kLanes) {
      for (int64_t along = 0; along < (Loading ? rows : columns).count; along += kLanes) {
        const int64_t row = Loading ? along : across, column = Loading ? across : along;
        const int height = static_cast<int>(std::min(rows.count - row, +kLanes));
        const int width = static_cast<int>(std::min(columns.count - column, +kLanes));
        // Inlined, the squares' addresses would crowd the registers.
        auto square = rows.from == 2 ? transpose_square<false, 2> : transpose_square<false, 1>;
        if (rows.from == 1 && height * width == V::kLanes * V::kLanes)
          square = transpose_square<true, 1>;
        square(from + row * rows.from + column * columns.from, columns.from,
               to + row * rows.to + column, rows.to, height, width);
      }
    }
  }

  template <bool Loading>
  static void copy(const Copy& args) {
    const Copy c = args;
    const int64_t square = std::min(c.middle.count, +kLanes) * std::min(c.inner.count, +kLanes);
    const bool crosswise = (c.middle.from == 1 || c.middle.from == 2) && c.inner.from > 2 &&
                           c.inner.to == 1 && 6 * square >= kLanes * kLanes;
    for (int64_t i = 0; i < c.outer.count; ++i) {
      const From* from = static_cast<const From*>(c.from) + i * c.outer.from;
      To* to = static_cast<To*>(c.to) + i * c.outer.to;
      if (crosswise) {
        transpose<Loading>(from, to, c.middle, c.inner);
        continue;
      }
      for (int64_t j = 0; j < c.middle.count; ++j) {
        copy_row(from + j * c.middle.from, to + j * c.middle.to, c.inner);
      }
    }
  }
};

template <typename V, bool Loading>
struct TensorCopier {
  const Copy& copy;

  template <typename Element>
  void operator()(Element /*type*/) const {
    using From = std::conditional_t<Loading, Element, typename V::Real>;
    using To = std::conditional_t<Loading, typename V::Real, Element>;
    Copier<V, From, To>::template copy<Loading>(copy);
  }
};

template <typename V, bool Loading>
void copy_with_tensor(DType tensor_type, const Copy& copy) {
  // Not a lambda, to which some compilers would not pass the instruction set.
  with_element_type<typename V::Real>(tensor_type, TensorCopier<V, Loading>{copy});
}

}  // namespace daconv::cpu
