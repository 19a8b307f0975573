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
        const int64_t span = 2 * (run.count - i) - 1;
        const V low = read(from + 2 * i, span);
        const V high = span > kLanes ? read(from + 2 * i + kLanes, span - kLanes) : low;
        write(V::template unzip<0>(low, high), to + i, run.count - i);
      }
    } else {
      for (int64_t i = 0; i < run.count; ++i) {
        to[i * run.to] = static_cast<To>(static_cast<Real>(from[i * run.from]));
      }
    }
  }

  // Unzipping log2(kLanes) times transposes a square.
  template <int64_t Remaining>
  static void unzip_and_write(const V (&square)[kLanes], To* to, const Run& rows, int64_t columns) {
    if constexpr (Remaining == 1) {
      for (int64_t i = 0; i < kLanes; ++i) {
        if (i < rows.count) write(square[i], to + i * rows.to, columns);
      }
    } else {
      V next[kLanes];
      for (int64_t i = 0; i < kLanes / 2; ++i) {
        next[i] = V::template unzip<0>(square[2 * i], square[2 * i + 1]);
        next[i + kLanes / 2] = V::template unzip<1>(square[2 * i], square[2 * i + 1]);
      }
      unzip_and_write<Remaining / 2>(next, to, rows, columns);
    }
  }

  // The source is contiguous along `rows`, and the target along `columns`.
  static void transpose_square(const From* from, To* to, Run rows, Run columns, int64_t row,
                               int64_t column) {
    from += row + column * columns.from;
    rows.count -= row;
    columns.count -= column;
    V square[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) {
      square[i] = i < columns.count ? read(from + i * columns.from, rows.count) : V::all(0);
    }
    unzip_and_write<kLanes>(square, to + row * rows.to + column, rows, columns.count);
  }

  // Squares follow each other along the tensor's contiguous dimension, for the prefetcher.
  template <bool Loading>
  static void transpose(const From* from, To* to, Run rows, Run columns) {
    for (int64_t across = 0; across < (Loading ? columns : rows).count; across += kLanes) {
      for (int64_t along = 0; along < (Loading ? rows : columns).count; along += kLanes) {
        transpose_square(from, to, rows, columns, Loading ? along : across,
                         Loading ? across : along);
      }
    }
  }

  template <bool Loading>
  static void copy(const Copy& args) {
    const Copy c = args;
    const int64_t square = std::min(c.middle.count, +kLanes) * std::min(c.inner.count, +kLanes);
    const bool crosswise = c.middle.from == 1 && c.inner.to == 1 && 6 * square >= kLanes * kLanes;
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
