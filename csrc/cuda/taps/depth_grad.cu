// From the tap table's gradient to those of depth and alpha. One thread for each depth pixel
// collects from the window that it is the centre of and, as the input gradient does, from those
// that hold it. Both read the same entries at about the same time, so each leaves memory once.
#include "cuda/family_choice.h"
#include "cuda/kernels.h"
#include "cuda/taps/tap_batches.cuh"
#include "cuda/taps/weigher.cuh"

namespace daconv {
namespace {

// The part of the image from the first window centre in it to the last.
Interval centres_of(const AxisSweep& axis) {
  const Interval windows = axis.sources_with_depth();
  if (windows.size == 0) return {};
  return {axis.tap_depth(windows.first), (windows.size - 1) * axis.target_step + 1};
}

template <typename T>
struct DepthGrad {
  Geometry geometry;
  Sweep sweep;
  DepthMap<T> depth;
  const T* taps;  // null if they are to be worked out
  const T* grad_taps;
  T* grad_depth;   // may be null
  T* alpha_terms;  // one for each block, or null
  Interval centre_rows, centre_columns;
  Divider by_phases, by_y_stride, by_x_stride;
};

// Along one axis, the pixels that one pixel is weighed against, and their entries in the table.
struct Others {
  int first, step, count;
  Interval valid;
  int64_t table_step;
};

template <typename T>
struct Terms {
  T for_depth, for_alpha;
};

template <typename T, bool kHasTable>
DACONV_DEVICE Terms<T> collect(const DepthGrad<T>& p, T alpha, T own, int sample,
                               int64_t first_entry, const Others& y, const Others& x) {
  struct Entry {
    T grad, weight, depth;
  };
  const int width = p.geometry.x.in;
  const auto aim = [&](int row, int column) {
    const int top = y.first + row * y.step;
    const int left = x.first + column * x.step;
    const int64_t entry = first_entry + row * y.table_step + column * x.table_step;
    const T* const depths =
        ptx::advanced(p.depth.values, (sample * p.geometry.y.in + top) * width + left);
    return [&, top, left, entry, depths](int down, int across, bool exists) {
      exists = exists & y.valid.holds(top + down * y.step) & x.valid.holds(left + across * x.step);
      const auto from = [&](const T* table) {
        // Within a kernel row, the step is no longer than the padded image.
        return ptx::load_if<T>(exists,
                               ptx::advanced(table + entry + down * y.table_step,
                                             static_cast<int>(x.table_step), across * sizeof(T)));
      };
      const T* const depth = ptx::advanced(ptx::advanced(depths, y.step * width, down * sizeof(T)),
                                           x.step, across * sizeof(T));
      return Entry{from(p.grad_taps), kHasTable ? from(p.taps) : 0,
                   ptx::load_if(exists, depth, p.depth.missing)};
    };
  };
  Terms<T> terms{};
  for_each_tap(y.count, x.count, aim,
               [&](int /*row*/, int /*column*/, bool /*exists*/, const Entry& entry) {
                 const T other = known_or_nan(entry.depth, p.depth.missing);
                 const T gap = distance(own, other);
                 const T grad = entry.grad * (kHasTable ? entry.weight : weight_at(alpha, gap));
                 // Unknown and equal depths pass nothing on, not even NaN.
                 if (own > other) terms.for_depth -= grad;
                 if (own < other) terms.for_depth += grad;
                 if (gap > 0) terms.for_alpha -= grad * gap;
               });
  return terms;
}

// The window whose centre lies at `coordinate`, or -1.
DACONV_DEVICE int window_around(const Axis& axis, const Divider& by_stride, int coordinate) {
  int window = coordinate - axis.centre(0);
  return window >= 0 && by_stride.peel(window) == 0 && window < axis.out ? window : -1;
}

// Returns the pixel's term of alpha's gradient.
template <typename T, bool kHasTable, bool kPixelwise>
DACONV_DEVICE T pixel_grads(const DepthGrad<T>& p) {
  const Geometry& g = p.geometry;
  const Sweep& sweep = p.sweep;
  int block = blockIdx.x;
  Phases phases = sweep.phases(p.by_phases.peel(block));
  Position at = sweep.locate(block * kBlock + threadIdx.x);
  if constexpr (kPixelwise) {
    phases = phases_of_pixel(g, sweep, at);
    at.y = at.x = 0;
  }
  const int y = sweep.y.own_depth(phases.y, at.y);
  const int x = sweep.x.own_depth(phases.x, at.x);
  if (at.sample >= g.batch || !g.y.inside(y) || !g.x.inside(x)) return 0;
  const int pixel = (at.sample * g.y.in + y) * g.x.in + x;
  const T own = load_depth(p.depth, true, pixel);
  const T alpha = load_alpha(p.depth);

  Terms<T> terms{};
  const int own_y = window_around(g.y, p.by_y_stride, y);
  const int own_x = window_around(g.x, p.by_x_stride, x);
  if (own_y >= 0 && own_x >= 0) {
    const auto taps_of = [](const Axis& axis, int window, int64_t table_step) {
      return Others{axis.tap(window, 0), axis.dilation, axis.kernel, {0, axis.in}, table_step};
    };
    terms = collect<T, kHasTable>(
        p, alpha, own, at.sample, sweep.table_offset(at.sample, 0, own_y, own_x),
        taps_of(g.y, own_y, int64_t{g.x.kernel} * g.out_area()), taps_of(g.x, own_x, g.out_area()));
  }
  if (!p.grad_depth) return terms.for_alpha;

  const Site first = sweep.site(phases, at, 0, 0);
  const Others rows{sweep.y.tap_depth(first.y), sweep.y.step * g.y.stride, phases.y.taps,
                    p.centre_rows, sweep.table_row_step()};
  const Others columns{sweep.x.tap_depth(first.x), sweep.x.step * g.x.stride, phases.x.taps,
                       p.centre_columns, sweep.table_column_step()};
  const Terms<T> as_tap =
      collect<T, kHasTable>(p, alpha, own, at.sample, first.table, rows, columns);
  p.grad_depth[pixel] = alpha * (terms.for_depth + as_tap.for_depth);
  return terms.for_alpha;
}

template <typename T>
DACONV_DEVICE void store_block_sum(T* to, T value) {
  __shared__ T warp_sums[kBlock / kWarp];
  value = sum_over_lanes(value, 1, kWarp);
  if (lane_index() == 0) warp_sums[warp_index()] = value;
  __syncthreads();
  if (threadIdx.x > 0) return;
#pragma unroll
  for (int warp = 1; warp < kBlock / kWarp; ++warp) value += warp_sums[warp];
  *to = value;
}

template <typename T, bool kHasTable, bool kPixelwise>
__global__ __launch_bounds__(kBlock, sizeof(T) == 4 ? 4 : 2) void depth_grad_kernel(
    const __grid_constant__ DepthGrad<T> p) {
  await_earlier_kernels();
  const T for_alpha = pixel_grads<T, kHasTable, kPixelwise>(p);
  if (p.alpha_terms) store_block_sum(p.alpha_terms + blockIdx.x, for_alpha);
}

template <typename T>
struct AlphaSum {
  const T* terms;
  int64_t count;
  T* grad_alpha;
};

template <typename T>
__global__ __launch_bounds__(kBlock) void alpha_sum_kernel(const AlphaSum<T> p) {
  await_earlier_kernels();
  T sum = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < p.count; i += kBlock) sum += p.terms[i];
  store_block_sum(p.grad_alpha, sum);
}

template <typename T, bool kPixelwise>
auto kernel_for(bool has_table) {
  return kernel_if(has_table, depth_grad_kernel<T, true, kPixelwise>,
                   depth_grad_kernel<T, false, kPixelwise>);
}

template <typename T>
void backward_as(const Gpu& gpu, const SimilarityGradArgs& args) {
  const Geometry& g = args.forward.geometry;
  // Alpha alone needs only the windows' centres.
  const bool pixelwise = args.grad_depth && goes_pixelwise(Family::kDepthwise, g);
  std::vector<Sweep> sweeps = {pixelwise ? pixelwise_sweep(g) : forward_sweep(g)};
  if (args.grad_depth && !pixelwise) sweeps = backward_sweeps(g);
  const bool has_table = args.forward.taps != nullptr;
  const auto kernel =
      kernel_if(pixelwise, kernel_for<T, true>(has_table), kernel_for<T, false>(has_table));
  const auto blocks_of = [](const Sweep& sweep) {
    return int64_t{ceil_div(sweep.pixels(), kBlock)} * sweep.phase_count();
  };
  int64_t all_blocks = 0;
  for (const Sweep& sweep : sweeps) all_blocks += blocks_of(sweep);
  const Scratch terms = args.grad_alpha ? Scratch(gpu, all_blocks * int64_t{sizeof(T)}) : Scratch();
  T* alpha_terms = terms.as<T>();
  for (const Sweep& sweep : sweeps) {
    launch(
        gpu, kernel, {blocks_of(sweep), kBlock},
        DepthGrad<T>{g, sweep, DepthMap<T>(args.forward), static_cast<const T*>(args.forward.taps),
                     static_cast<const T*>(args.grad_taps), static_cast<T*>(args.grad_depth),
                     alpha_terms, centres_of(sweep.y), centres_of(sweep.x),
                     Divider(sweep.phase_count()), Divider(g.y.stride), Divider(g.x.stride)});
    if (alpha_terms) alpha_terms += blocks_of(sweep);
  }
  if (!args.grad_alpha) return;
  launch(gpu, alpha_sum_kernel<T>, {1, kBlock},
         AlphaSum<T>{terms.as<T>(), all_blocks, static_cast<T*>(args.grad_alpha)});
}

}  // namespace

void similarity_backward(const Gpu& gpu, const SimilarityGradArgs& args) {
  (args.forward.dtype == DType::kFloat64 ? backward_as<double> : backward_as<float>)(gpu, args);
}

}  // namespace daconv
