#include "cpu/image.h"

#include <utility>

namespace daconv::cpu {

Runs ordered_runs(const View& from, const View& to, const Extent& extent) {
  const Runs dimensions = {Run{extent.columns, from.x, to.x}, Run{extent.rows, from.y, to.y},
                           Run{extent.channels, from.c, to.c}, Run{extent.samples, from.n, to.n}};
  // In the target's order, with neighbours joined where possible.
  Runs sorted{};
  size_t count = 0;
  for (const Run& run : dimensions) {
    if (run.count == 1) continue;
    size_t i = count++;
    for (; i > 0 && sorted[i - 1].to > run.to; --i) sorted[i] = sorted[i - 1];
    sorted[i] = run;
  }
  Runs runs{sorted[0], Run{1, 0, 0}, Run{1, 0, 0}, Run{1, 0, 0}};
  if (count == 0) runs[0].count = 1;
  for (size_t i = 1, last = 0; i < count; ++i) {
    Run& inner = runs[last];
    if (sorted[i].from == inner.count * inner.from && sorted[i].to == inner.count * inner.to) {
      inner.count *= sorted[i].count;
    } else {
      runs[++last] = sorted[i];
    }
  }
  // The kernel transposes when the source is contiguous, or nearly so, along the middle run.
  for (size_t i = 2; i < runs.size(); ++i) {
    if (runs[i].from == 1 || (runs[i].from == 2 && runs[1].from != 1)) std::swap(runs[1], runs[i]);
  }
  return runs;
}

Image table_image(const void* data, const Geometry& geometry, DType input_type) {
  ConvShape shape{};
  shape.dtype = input_type;
  return table_image(data, contiguous_table(geometry), shape);
}

Image table_image(const void* data, const TableStrides& strides, const ConvShape& shape) {
  const bool as_input = shape.narrow_table || shape.dtype == DType::kFloat64;
  return {{const_cast<void*>(data), strides.n, strides.tap, strides.y, strides.x},
          as_input ? shape.dtype : DType::kFloat32};
}

Image channel_image(const void* data, DType dtype) {
  return {{const_cast<void*>(data), 0, 1, 0, 0}, dtype};
}

void copy_box(void (*kernel)(DType, const Copy&), DType tensor_type, const Image& from,
              const Image& to, const Extent& extent) {
  const View& a = from.view;
  const View& b = to.view;
  const Runs runs = ordered_runs(a, b, extent);
  for (int64_t i = 0; i < runs[3].count; ++i) {
    kernel(tensor_type,
           {static_cast<const char*>(a.data) + i * runs[3].from * element_bytes(from.dtype),
            static_cast<char*>(b.data) + i * runs[3].to * element_bytes(to.dtype), runs[2], runs[1],
            runs[0]});
  }
}

}  // namespace daconv::cpu
