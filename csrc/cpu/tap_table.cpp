// The tap table, from depth.
#include "cpu/depth_weigher.h"
#include "cpu/primitives.h"
#include "cpu/table_terms.h"
#include "similarity_rules.h"

namespace daconv::cpu {
namespace {

constexpr TileLimits kTile{4096, 1024};

// Divides one row of the tile by its sum over the taps that count, and leaves the reciprocals in
// `sums`.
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
  const Sweep sweep = forward_depth_sweep(g);
  const Tiling tiling(sweep, kTile);
  const Image taps = table_image(a.taps, g, a.dtype);

  share_tasks(tiling.count(), table_threads(g), [&](Tasks& tasks) {
    DepthWeigher<Real> weigher(a, sweep, tiling.largest());
    const Scratch<Real> sums(tiling.largest().columns);
    while (tasks.next()) {
      const Tile tile = tiling[tasks.index()];
      const View view = tile.of(taps, 0).view;
      weigher.weigh(tile, view);
      for (int line = 0; a.divisor != Divisor::kNone && line < tile.samples * tile.rows; ++line) {
        const int n = line / tile.rows, y = line % tile.rows;
        normalise(a, tile, y, view.at<Real>(n, 0, y, 0), view.c, sums.data());
      }
    }
  });
}

template <typename Real>
void window_scales(const SimilarityArgs& a, Real* scales) {
  const Geometry& g = a.geometry;
  const Sweep sweep = forward_depth_sweep(g);
  const Tiling tiling(sweep, kTile);
  const View map{scales, g.out_area(), 0, g.x.out, 1};

  share_tasks(tiling.count(), table_threads(g), [&](Tasks& tasks) {
    DepthWeigher<Real> weigher(a, sweep, tiling.largest());
    const TileBuffer<Real> weights(tiling.largest(), g.taps(), Lanes::kPixels);
    while (tasks.next()) {
      const Tile tile = tiling[tasks.index()];
      const View view = weights.view(tile);
      weigher.weigh(tile, view);
      for (int line = 0; line < tile.samples * tile.rows; ++line) {
        const int n = line / tile.rows, y = line % tile.rows;
        normalise(a, tile, y, view.at<Real>(n, 0, y, 0), view.c,
                  map.at<Real>(tile.sample + n, 0, tile.row + y, tile.column));
      }
    }
  });
}

template void similarity<float>(const SimilarityArgs&);
template void similarity<double>(const SimilarityArgs&);
template void window_scales<float>(const SimilarityArgs&, float*);
template void window_scales<double>(const SimilarityArgs&, double*);

}  // namespace daconv::cpu
