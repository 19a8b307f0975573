// The table of tap weights, and its gradients for depth and alpha.
#include "cuda/depth_map.cuh"
#include "cuda/kernels.h"

namespace daconv {
namespace {

template <typename T>
struct Table {
  Geometry geometry;
  DepthMap<T> depth;
  Divisor divisor;
  T* taps;
  bool beside_last = false;
  Divider by_width, by_height;

  explicit Table(const SimilarityArgs& args)
      : geometry(args.geometry),
        depth(args),
        divisor(args.divisor),
        taps(static_cast<T*>(args.taps)),
        by_width(geometry.x.out),
        by_height(geometry.y.out) {}

  DACONV_DEVICE Position locate(int pixel) const {
    const int x = by_width.peel(pixel);
    const int y = by_height.peel(pixel);
    return {pixel, y, x};
  }
  DACONV_DEVICE T depth_at(int sample, int y, int x) const {
    const bool inside = geometry.y.inside(y) && geometry.x.inside(x);
    return depth.known(depth.load(inside, (sample * geometry.y.in + y) * geometry.x.in + x));
  }
  DACONV_DEVICE T centre_depth(const Position& at) const {
    return depth_at(at.sample, geometry.y.centre(at.y), geometry.x.centre(at.x));
  }
  DACONV_DEVICE int64_t offset(const Position& at, int tap) const {
    return (int64_t{at.sample} * geometry.taps() + tap) * geometry.out_area() +
           (at.y * geometry.x.out + at.x);
  }

  // Calls visit(prepare(place in the table, whether there is one), place, depth, whether it counts)
  // for each tap of a window. The loads for several taps are in flight together.
  template <typename Prepare, typename Visit>
  DACONV_DEVICE void for_each_tap(const Position& at, const Prepare& prepare,
                                  const Visit& visit) const {
    if (geometry.x.kernel <= 3) return in_batches<3, 3>(at, prepare, visit);
    if (geometry.x.kernel <= 5) return in_batches<2, 5>(at, prepare, visit);
    in_batches<1, 7>(at, prepare, visit);
  }

  template <int kRows, int kColumns, typename Prepare, typename Visit>
  DACONV_DEVICE void in_batches(const Position& at, const Prepare& prepare,
                                const Visit& visit) const {
    const Axis& rows = geometry.y;
    const Axis& columns = geometry.x;
    const int64_t first_place = offset(at, 0);
    for (int row = 0; row < rows.kernel; row += kRows) {
      for (int column = 0; column < columns.kernel; column += kColumns) {
        const auto for_batch = [&](const auto& step) {
#pragma unroll
          for (int i = 0; i < kRows * kColumns; ++i) {
            const int r = row + i / kColumns;
            const int c = column + i % kColumns;
            step(i, r < rows.kernel && c < columns.kernel, rows.tap(at.y, r), columns.tap(at.x, c),
                 first_place + int64_t{r * columns.kernel + c} * geometry.out_area());
          }
        };
        T depths[kRows * kColumns];
        T prepared[kRows * kColumns];
        for_batch([&](int i, bool exists, int y, int x, int64_t place) {
          depths[i] = depth_at(at.sample, y, x);
          prepared[i] = prepare(place, exists);
        });
        for_batch([&](int i, bool exists, int y, int x, int64_t place) {
          const bool counts = counted(rows, y, divisor) && counted(columns, x, divisor);
          if (exists) visit(prepared[i], place, depths[i], counts);
        });
      }
    }
  }
};

template <typename T, bool kNormalised>
DACONV_DEVICE void fill_window(const Table<T>& table, const Position& at) {
  const T centre = table.centre_depth(at);
  const T alpha = table.depth.alpha();
  const auto nothing = [](int64_t /*place*/, bool /*exists*/) { return T{0}; };
  const auto weight = [&](T depth, bool counts) {
    return counts || !kNormalised ? exp(-alpha * distance(centre, depth)) : T{0};
  };
  T scale = 1;
  if constexpr (kNormalised) {
    T total = 0;
    table.for_each_tap(at, nothing,
                       [&](T, int64_t, T depth, bool counts) { total += weight(depth, counts); });
    scale = 1 / total;
  }
  table.for_each_tap(at, nothing, [&](T, int64_t place, T depth, bool counts) {
    table.taps[place] = weight(depth, counts) * scale;
  });
}

// One thread for each window.
template <typename T, bool kNormalised>
__global__ __launch_bounds__(kBlock) void similarity_kernel(const Table<T> table) {
  if (!table.beside_last) await_earlier_kernels();
  if (global_index() < table.geometry.out_pixels()) {
    fill_window<T, kNormalised>(table, table.locate(static_cast<int>(global_index())));
  }
  // The next kernel waits for this one alone, so this one must not end before the last.
  if (table.beside_last) await_earlier_kernels();
}

template <typename T>
struct TableGrad {
  Table<T> table;
  const T* grad_taps;
  T* centre_terms;  // for each window, what its centre's depth receives; may be null
  T* alpha_terms;   // may be null
  T* grad_depth;

  // The gradient of the exponent.
  DACONV_DEVICE T exponent_grad(int64_t place, bool exists) const {
    return ptx::load_if<T>(exists, grad_taps + place) * ptx::load_if<T>(exists, table.taps + place);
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
  const auto exponent_grad = [&](int64_t place, bool exists) {
    return p.exponent_grad(place, exists);
  };
  p.table.for_each_tap(at, exponent_grad, [&](T grad, int64_t /*place*/, T depth, bool /*counts*/) {
    if (distance(centre, depth) > 0) {
      for_centre -= grad * slope(centre, depth);
      for_alpha -= grad * distance(centre, depth);
    }
  });
  if (p.centre_terms) p.centre_terms[pixel] = for_centre;
  if (p.alpha_terms) p.alpha_terms[pixel] = for_alpha;
}

template <typename T>
struct DepthGrad {
  TableGrad<T> grad;
  Sweep sweep;
  Divider by_phases, by_y_stride, by_x_stride;
};

// The window whose centre lies at `coordinate`, or -1.
DACONV_DEVICE int window_around(const Axis& axis, const Divider& by_stride, int coordinate) {
  int window = coordinate - axis.centre(0);
  return window >= 0 && by_stride.peel(window) == 0 && window < axis.out ? window : -1;
}

// One thread for each depth pixel, which collects from the windows that hold it, just as the input
// gradient does.
template <typename T>
__global__ __launch_bounds__(kBlock) void depth_grad_kernel(
    const __grid_constant__ DepthGrad<T> p) {
  constexpr int kBatch = 3;
  await_earlier_kernels();
  const Table<T>& table = p.grad.table;
  const Geometry& g = table.geometry;
  int block = blockIdx.x;
  const Phases phases = p.sweep.phases(p.by_phases.peel(block));
  const Position at = p.sweep.locate(block * kBlock + threadIdx.x);
  T* const to =
      p.sweep.template target<T>({p.grad.grad_depth, g.in_area(), 0, g.x.in, 1}, phases, at);
  if (!to) return;
  const int y = p.sweep.y.target(phases.y, at.y);
  const int x = p.sweep.x.target(phases.x, at.x);
  const T depth = table.depth_at(at.sample, y, x);

  const int own_y = window_around(g.y, p.by_y_stride, y);
  const int own_x = window_around(g.x, p.by_x_stride, x);
  T sum = ptx::load_if<T>(own_y >= 0 && own_x >= 0,
                          p.grad.centre_terms + (at.sample * g.y.out + own_y) * g.x.out + own_x);
  for (int row = 0; row < phases.y.taps; row += kBatch) {
    for (int column = 0; column < phases.x.taps; column += kBatch) {
#pragma unroll
      for (int i = 0; i < kBatch * kBatch; ++i) {
        const int r = row + i / kBatch;
        const int c = column + i % kBatch;
        const Site site = p.sweep.site(phases, at, r, c);
        const T grad =
            p.grad.exponent_grad(site.table, site.inside && r < phases.y.taps && c < phases.x.taps);
        const T direction = slope(depth, table.centre_depth({at.sample, site.y, site.x}));
        sum -= direction != 0 ? grad * direction : T{0};
      }
    }
  }
  *to = table.depth.alpha() * sum;
}

template <typename T>
void forward_as(const Gpu& gpu, const SimilarityArgs& args, bool beside_last) {
  Table<T> table(args);
  table.beside_last = beside_last;
  const bool plain = args.divisor == Divisor::kNone;
  launch(gpu, plain ? similarity_kernel<T, false> : similarity_kernel<T, true>,
         thread_for_each(args.geometry.out_pixels()), table);
}

template <typename T>
void backward_as(const Gpu& gpu, const SimilarityGradArgs& args) {
  const Geometry& g = args.forward.geometry;
  const Scratch centre_terms =
      args.grad_depth ? Scratch(gpu, int64_t{sizeof(T)} * g.out_pixels()) : Scratch();
  const TableGrad<T> params{Table<T>(args.forward), static_cast<const T*>(args.grad_taps),
                            centre_terms.as<T>(), static_cast<T*>(args.alpha_terms),
                            static_cast<T*>(args.grad_depth)};
  launch(gpu, window_grad_kernel<T>, thread_for_each(g.out_pixels()), params);
  if (!args.grad_depth) return;
  for (const Sweep& sweep : backward_sweeps(g)) {
    const Grid grid{int64_t{ceil_div(sweep.pixels(), kBlock)} * sweep.phase_count(), kBlock};
    launch(gpu, depth_grad_kernel<T>, grid,
           DepthGrad<T>{params, sweep, Divider(sweep.phase_count()), Divider(g.y.stride),
                        Divider(g.x.stride)});
  }
}

}  // namespace

void similarity_forward(const Gpu& gpu, const SimilarityArgs& args, bool beside_last) {
  (args.dtype == DType::kFloat64 ? forward_as<double> : forward_as<float>)(gpu, args, beside_last);
}

void similarity_backward(const Gpu& gpu, const SimilarityGradArgs& args) {
  (args.forward.dtype == DType::kFloat64 ? backward_as<double> : backward_as<float>)(gpu, args);
}

}  // namespace daconv
