// From the tap table's gradient to those of depth and alpha. Each task owns one row of a result.
#include <algorithm>
#include <numeric>

#include "cpu/primitives.h"
#include "cpu/scratch.h"
#include "cpu/strips.h"
#include "cpu/table_terms.h"
#include "similarity_rules.h"

namespace daconv::cpu {
namespace {

// One tap along one output row, where both it and the centre lie inside the image.
template <typename Real>
struct TapRow {
  int64_t count, step;
  int first, centre_column, tap_column;  // of the first entry
  const Real* centres;
  const Real* others;
  const Real* weights;
  const Real* grads;
  Real missing;

  Real centre(int64_t i) const { return known_or_nan(centres[i * step], missing); }
  Real other(int64_t i) const { return known_or_nan(others[i * step], missing); }
  // The exponent's gradient times `factor`. Nothing passes a zero factor, not even NaN.
  Real term(int64_t i, Real factor) const {
    const Real product = grads[i] * weights[i] * factor;
    return factor != 0 ? product : Real{0};
  }
};

template <typename Real, typename Visit>
void for_each_tap_row(const SimilarityGradArgs& args, int sample, int row, int kernel_row,
                      const Visit& visit) {
  const SimilarityArgs& a = args.forward;
  const Geometry& g = a.geometry;
  const int centre_row = g.y.centre(row), tap_row = g.y.tap(row, kernel_row);
  if (!g.y.inside(centre_row) || !g.y.inside(tap_row)) return;
  const Real* depth = static_cast<const Real*>(a.depth) + int64_t{sample} * g.in_area();
  const Walk walk{g.x.out, g.x.in, g.x.stride, {}};
  const Strip centres = Strip{g.x.centre(0), 0, g.x.out}.clipped(walk);
  for (int column = 0; column < g.x.kernel; ++column) {
    const Strip others = Strip{g.x.tap(0, column), 0, g.x.out}.clipped(walk);
    const int first = std::max(centres.slot, others.slot);
    const int count = std::min(centres.slot + centres.count, others.slot + others.count) - first;
    if (count <= 0) continue;
    const int centre_column = g.x.centre(first), tap_column = g.x.tap(first, column);
    const int64_t entry = table_image(nullptr, g, a.dtype)
                              .view.offset(sample, kernel_row * g.x.kernel + column, row, first);
    visit(TapRow<Real>{
        count, g.x.stride, first, centre_column, tap_column,
        depth + int64_t{centre_row} * g.x.in + centre_column,
        depth + int64_t{tap_row} * g.x.in + tap_column, static_cast<const Real*>(a.taps) + entry,
        static_cast<const Real*>(args.grad_taps) + entry, static_cast<Real>(a.missing)});
  }
}

// The output position that lies `offset` before this input coordinate, or -1.
int reader_of(const Axis& axis, int coordinate, int offset) {
  const int shifted = coordinate - offset;
  const bool exists =
      shifted >= 0 && shifted % axis.stride == 0 && shifted / axis.stride < axis.out;
  return exists ? shifted / axis.stride : -1;
}

template <typename Real>
void add_slopes(const TapRow<Real> taps, Real scale, Real* sums) {
  for (int64_t i = 0; i < taps.count; ++i) {
    sums[i * taps.step] += taps.term(i, scale * slope(taps.centre(i), taps.other(i)));
  }
}

template <typename Real>
void depth_row(const SimilarityGradArgs& args, int sample, int y, Real* sums) {
  const Geometry& g = args.forward.geometry;
  const Real alpha = alpha_of<Real>(args.forward);
  std::fill_n(sums, g.x.in, Real{0});
  const int as_centre = reader_of(g.y, y, g.y.centre(0));
  for (int k = 0; k < g.y.kernel; ++k) {
    if (as_centre >= 0) {
      for_each_tap_row<Real>(args, sample, as_centre, k, [&](const TapRow<Real>& taps) {
        add_slopes(taps, -alpha, sums + taps.centre_column);
      });
    }
    if (const int as_tap = reader_of(g.y, y, g.y.tap(0, k)); as_tap >= 0) {
      for_each_tap_row<Real>(args, sample, as_tap, k, [&](const TapRow<Real>& taps) {
        add_slopes(taps, alpha, sums + taps.tap_column);
      });
    }
  }
}

template <typename Real>
void alpha_row(const SimilarityGradArgs& args, int sample, int y, Real* sums) {
  const Geometry& g = args.forward.geometry;
  std::fill_n(sums, g.x.out, Real{0});
  for (int k = 0; k < g.y.kernel; ++k) {
    for_each_tap_row<Real>(args, sample, y, k, [&](const TapRow<Real> taps) {
      for (int64_t i = 0; i < taps.count; ++i) {
        sums[taps.first + i] -= taps.term(i, distance(taps.centre(i), taps.other(i)));
      }
    });
  }
}

}  // namespace

template <typename Real>
void similarity_backward(const SimilarityGradArgs& args) {
  const Geometry& g = args.forward.geometry;
  if (!args.forward.taps) {
    const Scratch<Real> table(int64_t{g.out_pixels()} * g.taps());
    SimilarityGradArgs with_table = args;
    with_table.forward.taps = table.data();
    similarity<Real>(with_table.forward);
    return similarity_backward<Real>(with_table);
  }
  const auto fill_rows = [&](void* result, int height, int width, const auto& fill_row) {
    if (!result) return;
    share_tasks(int64_t{g.batch} * height, table_threads(g), [&](Tasks& tasks) {
      while (tasks.next()) {
        const int row = static_cast<int>(tasks.index());
        fill_row(args, row / height, row % height,
                 static_cast<Real*>(result) + int64_t{row} * width);
      }
    });
  };
  fill_rows(args.grad_depth, g.y.in, g.x.in, depth_row<Real>);
  if (!args.grad_alpha) return;
  const Scratch<Real> terms(g.out_pixels());
  fill_rows(terms.data(), g.y.out, g.x.out, alpha_row<Real>);
  *static_cast<Real*>(args.grad_alpha) =
      static_cast<Real>(std::reduce(terms.data(), terms.data() + g.out_pixels(), 0.0));
}

template void similarity_backward<float>(const SimilarityGradArgs&);
template void similarity_backward<double>(const SimilarityGradArgs&);

}  // namespace daconv::cpu
