// The table of tap weights, and its gradients for depth and alpha.
#include "cuda/device.cuh"
#include "cuda/kernels.h"
#include "similarity_rules.h"

namespace daconv {
namespace {

template <typename T>
struct Table {
  Geometry geometry;
  const T* depth;
  const T* alpha_tensor;
  T alpha_value, missing;
  Divisor divisor;
  T* taps;
  Divider by_width, by_height;

  explicit Table(const SimilarityArgs& args)
      : geometry(args.geometry),
        depth(static_cast<const T*>(args.depth)),
        alpha_tensor(static_cast<const T*>(args.alpha_tensor)),
        alpha_value(static_cast<T>(args.alpha)),
        missing(static_cast<T>(args.missing)),
        divisor(args.divisor),
        taps(static_cast<T*>(args.taps)),
        by_width(geometry.x.out),
        by_height(geometry.y.out) {}

  DACONV_DEVICE T alpha() const { return alpha_tensor ? *alpha_tensor : alpha_value; }

  DACONV_DEVICE Position locate(int pixel) const {
    const int x = by_width.peel(pixel);
    const int y = by_height.peel(pixel);
    return {pixel, y, x};
  }
  DACONV_DEVICE T depth_at(int sample, int y, int x) const {
    const bool inside = geometry.y.inside(y) && geometry.x.inside(x);
    const T value = inside ? depth[(sample * geometry.y.in + y) * geometry.x.in + x] : missing;
    return known_or_nan(value, missing);
  }
  DACONV_DEVICE T centre_depth(const Position& at) const {
    return depth_at(at.sample, geometry.y.centre(at.y), geometry.x.centre(at.x));
  }
  DACONV_DEVICE int64_t offset(const Position& at, int tap) const {
    return (int64_t{at.sample} * geometry.taps() + tap) * geometry.out_area() +
           (at.y * geometry.x.out + at.x);
  }

  // Calls visit(offset in the table, depth, whether it counts) for each tap of a window, with the
  // loads of several taps in flight.
  template <typename Visit>
  DACONV_DEVICE void for_each_tap(const Position& at, const Visit& visit) const {
    constexpr int kBatch = 9;
    int64_t place = offset(at, 0);
    int y = geometry.y.tap(at.y, 0);
    const int first_x = geometry.x.tap(at.x, 0);
    int column = 0;
    for (int first = 0; first < geometry.taps(); first += kBatch) {
      T depths[kBatch];
      bool counts[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int x = first_x + column * geometry.x.dilation;
        depths[i] = depth_at(at.sample, y, x);
        counts[i] = counted(geometry.y, y, divisor) && counted(geometry.x, x, divisor);
        if (++column == geometry.x.kernel) {
          column = 0;
          y += geometry.y.dilation;
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i, place += geometry.out_area()) {
        if (first + i < geometry.taps()) visit(place, depths[i], counts[i]);
      }
    }
  }
};

// One thread for each window.
template <typename T, bool kNormalised>
__global__ __launch_bounds__(kBlock) void similarity_kernel(const Table<T> table) {
  await_earlier_kernels();
  if (global_index() >= table.geometry.out_pixels()) return;
  const Position at = table.locate(static_cast<int>(global_index()));
  const T centre = table.centre_depth(at);
  const T alpha = table.alpha();
  const auto weight = [&](T depth, bool counts) {
    return counts || !kNormalised ? exp(-alpha * distance(centre, depth)) : T{0};
  };
  T scale = 1;
  if constexpr (kNormalised) {
    T total = 0;
    table.for_each_tap(at, [&](int64_t, T depth, bool counts) { total += weight(depth, counts); });
    scale = 1 / total;
  }
  table.for_each_tap(at, [&](int64_t place, T depth, bool counts) {
    table.taps[place] = weight(depth, counts) * scale;
  });
}

template <typename T>
struct TableGrad {
  Table<T> table;
  const T* grad_taps;
  T* centre_terms;  // for each window, what its centre's depth receives; may be null
  T* alpha_terms;   // may be null
  T* grad_depth;
  Divider by_in_width, by_in_height, by_y_stride, by_x_stride;

  // The gradient of the exponent.
  DACONV_DEVICE T exponent_grad(int64_t place) const {
    return grad_taps[place] * table.taps[place];
  }
};

// One thread for each window.
template <typename T>
__global__ __launch_bounds__(kBlock) void window_grad_kernel(const TableGrad<T> p) {
  await_earlier_kernels();
  const int64_t pixel = global_index();
  if (pixel >= p.table.geometry.out_pixels()) return;
  const Position at = p.table.locate(static_cast<int>(pixel));
  const T centre = p.table.centre_depth(at);
  T for_centre = 0;
  T for_alpha = 0;
  p.table.for_each_tap(at, [&](int64_t place, T depth, bool /*counts*/) {
    const T grad = p.exponent_grad(place);
    if (distance(centre, depth) > 0) {
      for_centre -= grad * slope(centre, depth);
      for_alpha -= grad * distance(centre, depth);
    }
  });
  if (p.centre_terms) p.centre_terms[pixel] = for_centre;
  if (p.alpha_terms) p.alpha_terms[pixel] = for_alpha;
}

// The window that has `coordinate` at `offset` from its start, or -1.
DACONV_DEVICE int window_at(const Axis& axis, const Divider& by_stride, int coordinate,
                            int offset) {
  int window = coordinate + axis.pad_before - offset;
  return window >= 0 && by_stride.peel(window) == 0 && window < axis.out ? window : -1;
}

// One thread for each depth pixel, which collects from the windows that hold it.
template <typename T>
__global__ __launch_bounds__(kBlock) void depth_grad_kernel(const TableGrad<T> p) {
  await_earlier_kernels();
  const Geometry& g = p.table.geometry;
  if (global_index() >= g.in_pixels()) return;
  int sample = static_cast<int>(global_index());
  const int x = p.by_in_width.peel(sample);
  const int y = p.by_in_height.peel(sample);
  const T depth = p.table.depth_at(sample, y, x);

  const int own_y = window_at(g.y, p.by_y_stride, y, g.y.centre(0) - g.y.tap(0, 0));
  const int own_x = window_at(g.x, p.by_x_stride, x, g.x.centre(0) - g.x.tap(0, 0));
  T sum = 0;
  if (own_y >= 0 && own_x >= 0) sum = p.centre_terms[(sample * g.y.out + own_y) * g.x.out + own_x];
  for (int row = 0; row < g.y.kernel; ++row) {
    const int window_y = window_at(g.y, p.by_y_stride, y, row * g.y.dilation);
    if (window_y < 0) continue;
#pragma unroll 4
    for (int column = 0; column < g.x.kernel; ++column) {
      const int window_x = window_at(g.x, p.by_x_stride, x, column * g.x.dilation);
      const Position at{sample, window_y, max(window_x, 0)};
      const T direction = slope(depth, p.table.centre_depth(at));
      const T grad = p.exponent_grad(p.table.offset(at, row * g.x.kernel + column));
      sum -= window_x >= 0 && direction != 0 ? grad * direction : T{0};
    }
  }
  p.grad_depth[global_index()] = p.table.alpha() * sum;
}

template <typename T>
void forward_as(const Gpu& gpu, const SimilarityArgs& args) {
  const bool plain = args.divisor == Divisor::kNone;
  launch(gpu, plain ? similarity_kernel<T, false> : similarity_kernel<T, true>,
         thread_for_each(args.geometry.out_pixels()), Table<T>(args));
}

template <typename T>
void backward_as(const Gpu& gpu, const SimilarityGradArgs& args) {
  const Geometry& g = args.forward.geometry;
  const Scratch centre_terms =
      args.grad_depth ? Scratch(gpu, int64_t{sizeof(T)} * g.out_pixels()) : Scratch();
  const TableGrad<T> params{Table<T>(args.forward),
                            static_cast<const T*>(args.grad_taps),
                            centre_terms.as<T>(),
                            static_cast<T*>(args.alpha_terms),
                            static_cast<T*>(args.grad_depth),
                            Divider(g.x.in),
                            Divider(g.y.in),
                            Divider(g.y.stride),
                            Divider(g.x.stride)};
  launch(gpu, window_grad_kernel<T>, thread_for_each(g.out_pixels()), params);
  if (args.grad_depth) launch(gpu, depth_grad_kernel<T>, thread_for_each(g.in_pixels()), params);
}

}  // namespace

void similarity_forward(const Gpu& gpu, const SimilarityArgs& args) {
  (args.dtype == DType::kFloat64 ? forward_as<double> : forward_as<float>)(gpu, args);
}

void similarity_backward(const Gpu& gpu, const SimilarityGradArgs& args) {
  (args.forward.dtype == DType::kFloat64 ? backward_as<double> : backward_as<float>)(gpu, args);
}

}  // namespace daconv
