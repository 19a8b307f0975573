// The CPU back end, as direct loops.
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <type_traits>
#include <vector>

#include "backend.h"
#include "cpu/threads.h"
#include "similarity_rules.h"

namespace daconv {
namespace {

using cpu::parallel_ranges;

// An output pixel and one of its taps.
struct Tap {
  int index, y, x;
  bool inside;
  int64_t entry;  // in the table
};

template <typename Visit>
void for_each_tap(const Geometry& g, int n, int y, int x, const Visit& visit) {
  for (int t = 0; t < g.taps(); ++t) {
    const int row = g.y.tap(y, t / g.x.kernel);
    const int column = g.x.tap(x, t % g.x.kernel);
    visit(Tap{t, row, column, g.y.inside(row) && g.x.inside(column),
              (int64_t{n} * g.taps() + t) * g.out_area() + y * g.x.out + x});
  }
}

template <typename Visit>
void for_each_pixel(int64_t begin, int64_t end, int height, int width, const Visit& visit) {
  for (int p = static_cast<int>(begin); p < end; ++p) {
    visit(p / (height * width), p / width % height, p % width);
  }
}

template <typename Real>
Real depth_at(const SimilarityArgs& a, int n, int y, int x) {
  const Geometry& g = a.geometry;
  if (!g.y.inside(y) || !g.x.inside(x)) return static_cast<Real>(NAN);
  return known_or_nan(static_cast<const Real*>(a.depth)[(n * g.y.in + y) * g.x.in + x],
                      static_cast<Real>(a.missing));
}

template <typename Real>
Real alpha_of(const SimilarityArgs& a) {
  return a.alpha_tensor ? *static_cast<const Real*>(a.alpha_tensor) : static_cast<Real>(a.alpha);
}

template <typename Real>
void similarity(const SimilarityArgs& a) {
  const Geometry& g = a.geometry;
  const Real alpha = alpha_of<Real>(a);
  Real* taps = static_cast<Real*>(a.taps);
  parallel_ranges(g.out_pixels(), g.taps(), [&](int64_t begin, int64_t end) {
    for_each_pixel(begin, end, g.y.out, g.x.out, [&](int n, int y, int x) {
      const Real centre = depth_at<Real>(a, n, g.y.centre(y), g.x.centre(x));
      Real sum = 0;
      for_each_tap(g, n, y, x, [&](const Tap& t) {
        const Real gap = distance(centre, depth_at<Real>(a, n, t.y, t.x));
        const bool counts = counted(g.y, t.y, a.divisor) && counted(g.x, t.x, a.divisor);
        sum += taps[t.entry] = counts ? std::exp(-alpha * gap) : 0;
      });
      if (a.divisor == Divisor::kNone) return;
      for_each_tap(g, n, y, x, [&](const Tap& t) { taps[t.entry] /= sum; });
    });
  });
}

template <typename Real>
void similarity_backward(const SimilarityGradArgs& args) {
  const SimilarityArgs& a = args.forward;
  const Geometry& g = a.geometry;
  const Real alpha = alpha_of<Real>(a);
  Real* grad = static_cast<Real*>(args.grad_depth);
  if (grad) std::fill_n(grad, g.in_pixels(), Real{0});
  for_each_pixel(0, g.out_pixels(), g.y.out, g.x.out, [&](int n, int y, int x) {
    const Real centre = depth_at<Real>(a, n, g.y.centre(y), g.x.centre(x));
    Real sum = 0;
    for_each_tap(g, n, y, x, [&](const Tap& t) {
      const Real other = depth_at<Real>(a, n, t.y, t.x);
      if (slope(centre, other) == 0) return;
      const Real e = static_cast<const Real*>(args.grad_taps)[t.entry] *
                     static_cast<const Real*>(a.taps)[t.entry];
      sum -= e * distance(centre, other);
      if (!grad) return;
      const Real step = alpha * e * slope(centre, other);
      grad[(n * g.y.in + g.y.centre(y)) * g.x.in + g.x.centre(x)] -= step;
      grad[(n * g.y.in + t.y) * g.x.in + t.x] += step;
    });
    if (args.alpha_terms)
      static_cast<Real*>(args.alpha_terms)[(n * g.y.out + y) * g.x.out + x] = sum;
  });
}

template <typename T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

// The filter as (tap, output channel, input channel), or with the channels swapped.
template <typename T>
std::vector<RealOf<T>> packed_filter(const ConvShape& s, const View& weight, bool swapped) {
  const Geometry& g = s.geometry;
  const int inputs = s.group_inputs();
  std::vector<RealOf<T>> filter(int64_t{g.taps()} * s.out_channels * inputs, 1);
  if (!weight.data) return filter;
  for (int t = 0; t < g.taps(); ++t) {
    for (int o = 0; o < s.out_channels; ++o) {
      for (int c = 0; c < inputs; ++c) {
        filter[t * s.out_channels * inputs + (swapped ? c * s.out_channels + o : o * inputs + c)] =
            *weight.at<T>(o, c, t / g.x.kernel, t % g.x.kernel);
      }
    }
  }
  return filter;
}

template <typename Sum, typename Real>
void add_scaled(Sum* sums, const Real* values, Real scale, int count) {
  for (int i = 0; i < count; ++i) sums[i] += scale * values[i];
}

template <typename T>
void conv_forward(const ConvArgs& a) {
  using Real = RealOf<T>;
  const ConvShape& s = a.shape;
  const Geometry& g = s.geometry;
  const auto filter = packed_filter<T>(s, a.weight, true);
  const int inputs = s.group_inputs(), outputs = s.group_outputs();
  parallel_ranges(g.out_pixels(), filter.size(), [&](int64_t begin, int64_t end) {
    std::vector<Real> sums(s.out_channels);
    for_each_pixel(begin, end, g.y.out, g.x.out, [&](int n, int y, int x) {
      for (int o = 0; o < s.out_channels; ++o) {
        sums[o] = a.bias ? Real(static_cast<const T*>(a.bias)[o]) : 0;
      }
      for_each_tap(g, n, y, x, [&](const Tap& t) {
        if (!t.inside) return;
        const Real m = static_cast<const Real*>(a.taps)[t.entry];
        for (int c = 0; c < s.in_channels; ++c) {
          const int o = c / inputs * outputs;
          add_scaled(&sums[o], &filter[(t.index * inputs + c % inputs) * s.out_channels + o],
                     m * Real(*a.input.at<T>(n, c, t.y, t.x)), outputs);
        }
      });
      for (int o = 0; o < s.out_channels; ++o) *a.output.at<T>(n, o, y, x) = T(sums[o]);
    });
  });
}

// The output position whose tap `index` is `coordinate`, or -1.
int reader_of(const Axis& axis, int coordinate, int index) {
  const int shifted = coordinate - axis.tap(0, index);
  const bool exists =
      shifted >= 0 && shifted % axis.stride == 0 && shifted / axis.stride < axis.out;
  return exists ? shifted / axis.stride : -1;
}

template <typename T>
void input_and_tap_gradients(const ConvGradArgs& a) {
  using Real = RealOf<T>;
  const ConvShape& s = a.shape;
  const Geometry& g = s.geometry;
  const auto filter = packed_filter<T>(s, a.weight, false);
  const int inputs = s.group_inputs(), outputs = s.group_outputs();
  Real* grad_taps = static_cast<Real*>(a.grad_taps);
  if (grad_taps) std::fill_n(grad_taps, int64_t{g.out_pixels()} * g.taps(), Real{0});
  parallel_ranges(g.in_pixels(), filter.size(), [&](int64_t begin, int64_t end) {
    std::vector<Real> sums(s.in_channels), column(s.in_channels);
    for_each_pixel(begin, end, g.y.in, g.x.in, [&](int n, int y, int x) {
      std::fill(sums.begin(), sums.end(), Real{0});
      for (int t = 0; t < g.taps(); ++t) {
        const int out_y = reader_of(g.y, y, t / g.x.kernel);
        const int out_x = reader_of(g.x, x, t % g.x.kernel);
        if (out_y < 0 || out_x < 0) continue;
        std::fill(column.begin(), column.end(), Real{0});
        for (int o = 0; o < s.out_channels; ++o) {
          add_scaled(&column[o / outputs * inputs], &filter[(t * s.out_channels + o) * inputs],
                     Real(*a.grad_output.at<T>(n, o, out_y, out_x)), inputs);
        }
        const int64_t entry = (int64_t{n} * g.taps() + t) * g.out_area() + out_y * g.x.out + out_x;
        add_scaled(sums.data(), column.data(), static_cast<const Real*>(a.taps)[entry],
                   s.in_channels);
        for (int c = 0; grad_taps && c < s.in_channels; ++c) {
          grad_taps[entry] += column[c] * Real(*a.input.at<T>(n, c, y, x));
        }
      }
      for (int c = 0; a.grad_input.data && c < s.in_channels; ++c) {
        *a.grad_input.at<T>(n, c, y, x) = T(sums[c]);
      }
    });
  });
}

template <typename T>
void weight_gradient(const ConvGradArgs& a) {
  using Real = RealOf<T>;
  const ConvShape& s = a.shape;
  const Geometry& g = s.geometry;
  const int inputs = s.group_inputs(), outputs = s.group_outputs();
  parallel_ranges(s.out_channels, g.out_pixels(), [&](int64_t begin, int64_t end) {
    std::vector<double> sums((end - begin) * g.taps() * inputs);
    std::vector<Real> column(s.in_channels);
    for_each_pixel(0, g.out_pixels(), g.y.out, g.x.out, [&](int n, int y, int x) {
      for_each_tap(g, n, y, x, [&](const Tap& t) {
        if (!t.inside) return;
        const Real m = static_cast<const Real*>(a.taps)[t.entry];
        for (int c = 0; c < s.in_channels; ++c)
          column[c] = m * Real(*a.input.at<T>(n, c, t.y, t.x));
        for (int o = static_cast<int>(begin); o < end; ++o) {
          add_scaled(&sums[((o - begin) * g.taps() + t.index) * inputs],
                     &column[o / outputs * inputs], Real(*a.grad_output.at<T>(n, o, y, x)), inputs);
        }
      });
    });
    const double* sum = sums.data();
    for (int o = static_cast<int>(begin); o < end; ++o) {
      for (int t = 0; t < g.taps(); ++t) {
        for (int c = 0; c < inputs; ++c) {
          *a.grad_weight.at<T>(o, c, t / g.x.kernel, t % g.x.kernel) = T(static_cast<Real>(*sum++));
        }
      }
    }
  });
}

template <typename T>
void conv_backward(const ConvGradArgs& a) {
  const Geometry& g = a.shape.geometry;
  if (a.grad_input.data || a.grad_taps) input_and_tap_gradients<T>(a);
  if (a.grad_weight.data) weight_gradient<T>(a);
  for (int o = 0; a.grad_bias && o < a.shape.out_channels; ++o) {
    double sum = 0;
    for_each_pixel(0, g.out_pixels(), g.y.out, g.x.out, [&](int n, int y, int x) {
      sum += RealOf<T>(*a.grad_output.at<T>(n, o, y, x));
    });
    static_cast<T*>(a.grad_bias)[o] = T(static_cast<RealOf<T>>(sum));
  }
}

template <typename Call>
void with_type(DType dtype, const Call& call) {
  if (dtype == DType::kFloat64) return call(double{});
  if (dtype == DType::kFloat32) return call(float{});
  if (dtype == DType::kBFloat16) return call(c10::BFloat16{});
  call(c10::Half{});
}

}  // namespace

const Backend& cpu_backend() {
  static const Backend backend{
      [](const SimilarityArgs& a) {
        with_type(a.dtype, [&](auto type) { similarity<RealOf<decltype(type)>>(a); });
      },
      [](const SimilarityGradArgs& a) {
        with_type(a.forward.dtype,
                  [&](auto type) { similarity_backward<RealOf<decltype(type)>>(a); });
      },
      [](const ConvArgs& a) {
        with_type(a.shape.dtype, [&](auto type) { conv_forward<decltype(type)>(a); });
      },
      [](const ConvGradArgs& a) {
        with_type(a.shape.dtype, [&](auto type) { conv_backward<decltype(type)>(a); });
      },
      [](const ConvShape& /*shape*/) { return std::string("cpu"); }};
  return backend;
}

}  // namespace daconv
