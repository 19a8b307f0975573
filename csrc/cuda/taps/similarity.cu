// The table of tap weights.
#include "cuda/kernels.h"
#include "cuda/taps/tap_batches.cuh"
#include "cuda/taps/weigher.cuh"

namespace daconv {
namespace {

template <typename T>
struct Table {
  Geometry geometry;
  Raster windows;
  DepthMap<T> depth;
  Divisor divisor;
  T* taps;
  bool beside_last;
};

template <typename T, bool kNormalised>
DACONV_DEVICE void fill_window(const Table<T>& p, const Position& at) {
  const Geometry& g = p.geometry;
  const auto depth_at = [&](int y, int x) {
    return load_depth(p.depth, g.y.inside(y) & g.x.inside(x),
                      (at.sample * g.y.in + y) * g.x.in + x);
  };
  const auto tap_depth = [&](int row, int column) {
    return [&, y = g.y.tap(at.y, row), x = g.x.tap(at.x, column)](int down, int across,
                                                                  bool /*exists*/) {
      return depth_at(y + down * g.y.dilation, x + across * g.x.dilation);
    };
  };
  const T centre = depth_at(g.y.centre(at.y), g.x.centre(at.x));
  const T alpha = load_alpha(p.depth);
  const auto weight = [&](int row, int column, T depth) {
    const bool counts = counted(g.y, g.y.tap(at.y, row), p.divisor) &
                        counted(g.x, g.x.tap(at.x, column), p.divisor);
    const T value = weight_at(alpha, distance(centre, depth));
    return counts || !kNormalised ? value : T{0};
  };
  T scale = 1;
  if constexpr (kNormalised) {
    T total = 0;
    for_each_tap(g.y.kernel, g.x.kernel, tap_depth, [&](int row, int column, bool exists, T depth) {
      total += exists ? weight(row, column, depth) : T{0};
    });
    scale = 1 / total;
  }
  T* const first = p.taps + int64_t{at.sample} * g.taps() * g.out_area() + (at.y * g.x.out + at.x);
  for_each_tap(g.y.kernel, g.x.kernel, tap_depth, [&](int row, int column, bool exists, T depth) {
    if (exists)
      first[int64_t{row * g.x.kernel + column} * g.out_area()] = weight(row, column, depth) * scale;
  });
}

// One thread for each window.
template <typename T, bool kNormalised>
__global__ __launch_bounds__(kBlock,
                             sizeof(T) == 4 ? 4 : 2) void similarity_kernel(const Table<T> p) {
  if (!p.beside_last) await_earlier_kernels();
  if (global_index() < p.geometry.out_pixels()) {
    fill_window<T, kNormalised>(p, p.windows.locate(static_cast<int>(global_index())));
  }
  // The next kernel waits for this one alone, so this one must not end before the last.
  if (p.beside_last) await_earlier_kernels();
}

template <typename T>
void forward_as(const Gpu& gpu, const SimilarityArgs& args, bool beside_last) {
  const Geometry& g = args.geometry;
  const bool plain = args.divisor == Divisor::kNone;
  launch(gpu, kernel_if(plain, similarity_kernel<T, false>, similarity_kernel<T, true>),
         thread_for_each(g.out_pixels()),
         Table<T>{g, Raster(g.y.out, g.x.out), DepthMap<T>(args), args.divisor,
                  static_cast<T*>(args.taps), beside_last});
}

}  // namespace

void similarity_forward(const Gpu& gpu, const SimilarityArgs& args, bool beside_last) {
  (args.dtype == DType::kFloat64 ? forward_as<double> : forward_as<float>)(gpu, args, beside_last);
}

}  // namespace daconv
