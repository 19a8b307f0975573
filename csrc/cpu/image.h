// Typed views of tensors and of scratch memory, and the copies between them.
#pragma once

#include <array>

#include "cpu/simd/kernels.h"
#include "params.h"

namespace daconv::cpu {

struct Image {
  View view;
  DType dtype;

  explicit operator bool() const { return view.data != nullptr; }

  // The part that starts at this element.
  Image from(int64_t sample, int64_t channel, int64_t row, int64_t column) const {
    Image part = *this;
    const int64_t offset = sample * view.n + channel * view.c + row * view.y + column * view.x;
    part.view.data = static_cast<char*>(view.data) + offset * element_bytes(dtype);
    return part;
  }
  Image every(int64_t rows, int64_t columns) const {
    return {{view.data, view.n, view.c, view.y * rows, view.x * columns}, dtype};
  }
};

// A table with one channel for each tap.
Image table_image(const void* data, const Geometry& geometry, DType input_type);

// The table of the first group of channels.
Image table_image(const void* data, const TableStrides& strides, const ConvShape& shape);

// One value for each channel.
Image channel_image(const void* data, DType dtype);

struct Extent {
  int samples, channels, rows, columns;
};

// The dimensions of a copy, innermost first, as long and as contiguous as the two layouts allow.
using Runs = std::array<Run, 4>;
Runs ordered_runs(const View& from, const View& to, const Extent& extent);

void copy_box(void (*kernel)(DType, const Copy&), DType tensor_type, const Image& from,
              const Image& to, const Extent& extent);

template <typename Real>
void load(const Image& tensor, const View& scratch, const Extent& extent) {
  copy_box(kernels<Real>().load, tensor.dtype, tensor, {scratch, kDTypeOf<Real>}, extent);
}

template <typename Real>
void store(const View& scratch, const Image& tensor, const Extent& extent) {
  copy_box(kernels<Real>().store, tensor.dtype, {scratch, kDTypeOf<Real>}, tensor, extent);
}

}  // namespace daconv::cpu
