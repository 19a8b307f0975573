// The layout that the tensor-core kernels read: pixel after pixel, each a whole number of vectors.
#pragma once

#include "cuda/runtime/context.h"
#include "params.h"

namespace daconv {

struct Extent {
  int batch, channels, height, width;
};

inline Extent input_extent(const ConvShape& shape) {
  const Geometry& g = shape.geometry;
  return {g.batch, shape.in_channels, g.y.in, g.x.in};
}

inline Extent output_extent(const ConvShape& shape) {
  const Geometry& g = shape.geometry;
  return {g.batch, shape.out_channels, g.y.out * shape.upsample, g.x.out * shape.upsample};
}

// Whether each pixel's channels can be read and written as aligned runs of `run`.
inline bool has_runs(const View& view, const Extent& extent, DType dtype, int run) {
  const auto aligned = [&](int size, int64_t stride) { return size == 1 || stride % run == 0; };
  const auto run_bytes = static_cast<uintptr_t>(run) * element_bytes(dtype);
  return view.c == 1 && extent.channels % run == 0 &&
         reinterpret_cast<uintptr_t>(view.data) % run_bytes == 0 && aligned(extent.batch, view.n) &&
         aligned(extent.height, view.y) && aligned(extent.width, view.x);
}

inline int vector_size(DType dtype) { return kVectorBytes / element_bytes(dtype); }

struct Pixels {
  const char* data;
  int pitch;     // in bytes
  int channels;  // with the zeros that fill the last run
};

// A tensor as Pixels: itself where it has that layout, and otherwise a copy that this object owns.
class ChannelsLast {
 public:
  ChannelsLast(const Gpu& gpu, const View& view, const Extent& extent, DType dtype);

  [[nodiscard]] const Pixels& pixels() const { return pixels_; }

 private:
  Scratch copy_;
  Pixels pixels_;
};

}  // namespace daconv
