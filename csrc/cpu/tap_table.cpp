// The tap table, from depth.
#include <limits>

#include "cpu/patch.h"
#include "cpu/primitives.h"
#include "cpu/table_terms.h"
#include "similarity_rules.h"

namespace daconv::cpu {
namespace {

constexpr TileLimits kTile{4096, 1024};

// One more tap on each axis reads the window's centre.
Walk walk_with_centre(const Axis& axis) {
  Walk walk = forward_walk(axis);
  walk.taps.push_back({axis.kernel, axis.centre(0)});
  return walk;
}

// Divides one row of the tile by its sum over the taps that count.
template <typename Real>
void normalise(const SimilarityArgs& a, const Tile& tile, int row, Real* table, int64_t tap_stride,
               Real* sums) {
  const Geometry& g = a.geometry;
  const int64_t columns = tile.columns;
  std::fill_n(sums, columns, Real{0});
  Real* weights = table;
  for (int i = 0; i < g.y.kernel; ++i) {
    const bool row_counts = counted(g.y, g.y.tap(tile.row + row, i), a.divisor);
    for (int j = 0; j < g.x.kernel; ++j, weights += tap_stride) {
      const auto counts = [&](int x) {
        return row_counts && counted(g.x, g.x.tap(tile.column + x, j), a.divisor);
      };
      for (int x = 0; x < tile.columns && !counts(x); ++x) weights[x] = 0;
      for (int x = tile.columns - 1; x >= 0 && !counts(x); --x) weights[x] = 0;
      for (int64_t x = 0; x < columns; ++x) sums[x] += weights[x];
    }
  }
  for (int64_t x = 0; x < columns; ++x) sums[x] = 1 / sums[x];
  for (int tap = 0; tap < g.taps(); ++tap, table += tap_stride) {
    for (int64_t x = 0; x < columns; ++x) table[x] *= sums[x];
  }
}

}  // namespace

template <typename Real>
void similarity(const SimilarityArgs& a) {
  const Geometry& g = a.geometry;
  const Sweep sweep{g.batch, walk_with_centre(g.y), walk_with_centre(g.x)};
  const Tiling tiling(sweep, kTile);
  const Image depth{{const_cast<void*>(a.depth), g.in_area(), 0, g.x.in, 1}, a.dtype};
  const Image taps = table_image(a.taps, g, a.dtype);
  const Real alpha = alpha_of<Real>(a), missing = static_cast<Real>(a.missing);

  share_tasks(tiling.count(), table_threads(g), [&](Tasks& tasks) {
    Patch<Real> patch(sweep, tiling.largest(), 1, false, std::numeric_limits<Real>::quiet_NaN());

    const Scratch<Real> sums(tiling.largest().columns);
    const int64_t* offsets = patch.tap_offsets();
    while (tasks.next()) {
      const Tile tile = tiling[tasks.index()];
      const View view = tile.of(taps, 0).view;
      patch.move_to(tile);
      patch.load(depth, 0, 1);
      patch.change_each([missing](Real value) { return known_or_nan(value, missing); });
      for (int n = 0; n < tile.samples; ++n) {
        const Real* window = patch.at(n, 0, 0);
        for (int tap = 0; tap < g.taps(); ++tap) {
          kernels<Real>().likeness({tile.rows, tile.columns, window + offsets[sweep.taps() - 1],
                                    window + offsets[tap + tap / g.x.kernel], patch.view().y, alpha,
                                    view.at<Real>(n, tap, 0, 0), view.y});
        }
        for (int y = 0; a.divisor != Divisor::kNone && y < tile.rows; ++y) {
          normalise(a, tile, y, view.at<Real>(n, 0, y, 0), view.c, sums.data());
        }
      }
    }
  });
}

template void similarity<float>(const SimilarityArgs&);
template void similarity<double>(const SimilarityArgs&);

}  // namespace daconv::cpu
