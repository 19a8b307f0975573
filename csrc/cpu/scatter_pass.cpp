// The input gradient, window by window: each adds its terms to the pixels under it. A task is one
// channel of one sample.
#include <utility>
#include <vector>

#include "cpu/primitives.h"
#include "cpu/strips.h"
#include "cpu/threads.h"
#include "cpu/tile_buffer.h"

namespace daconv::cpu {
namespace {

constexpr TileLimits kTile{64, 64};

// The taps of one window that lie inside the image.
Strip taps_inside(const Axis& axis, int window) {
  return Strip{axis.tap(window, 0), 0, axis.kernel}.clipped(
      {axis.kernel, axis.in, axis.dilation, {}});
}

template <typename Real>
void add_window(const Geometry& g, int y, int x, const Real* terms, const Real* weights,
                Real* plane) {
  const Strip rows = taps_inside(g.y, y), columns = taps_inside(g.x, x);
  for (int64_t i = 0; i < rows.count && columns.count > 0; ++i) {
    Real* to = plane + (rows.source + i * g.y.dilation) * g.x.in + columns.source;
    const int64_t tap = (rows.slot + i) * g.x.kernel + columns.slot;
    for (int64_t j = 0; j < columns.count; ++j)
      to[j * g.x.dilation] += terms[tap + j] * weights[tap + j];
  }
}

}  // namespace

template <typename Real>
void scatter_input_gradient(const ConvGradArgs& args) {
  const Geometry& g = args.shape.geometry;
  const Pass pass = forward_pass(
      {args.shape, args.grad_input, args.weight, args.taps, args.input_bias, args.grad_output});
  const std::vector<Pass> parts = pass.subpixels();
  const Tiling tiling({1, pass.sweep.y, pass.sweep.x}, kTile);
  const int taps = g.taps(), channels = args.shape.in_channels;
  const Scratch<Real> bias = load_bias<Real>(pass.bias, channels),
                      zeros(tiling.largest().pixels(), 0);
  const int threads = threads_for(pass.multiply_adds() + 1.0 * g.in_pixels() * channels);

  share_tasks(int64_t{g.batch} * channels, threads, [&](Tasks& tasks) {
    const TileBuffer<Real> grad(tiling.largest(), pass.outputs, Lanes::kChannels);
    const TileBuffer<Real> weights(tiling.largest(), taps, Lanes::kChannels);
    const TileBuffer<Real> terms(tiling.largest(), taps, Lanes::kChannels);
    const int64_t stride = terms.stride();
    const Scratch<Real> filter(stride * pass.outputs, 1), plane(g.in_area());
    Upcoming nothing{};
    for (int loaded = -1; tasks.next();) {
      const auto sample = static_cast<int>(tasks.index() % g.batch);
      const auto channel = static_cast<int>(tasks.index() / g.batch);
      const int group = channel / pass.inputs;
      if (pass.filter && std::exchange(loaded, channel) != channel) {
        load<Real>(pass.filter_of(group).from(0, channel % pass.inputs, 0, 0),
                   {filter.data(), stride, 0, g.x.kernel, 1},
                   {pass.outputs, 1, g.y.kernel, g.x.kernel});
      }
      plane.fill(bias.data()[channel]);
      for (int64_t index = 0; index < tiling.count() * std::ssize(parts); ++index) {
        const Pass& part = parts[index / tiling.count()];
        Tile tile = tiling[index];
        tile.sample = sample;
        grad.load(part.target, tile, group * pass.outputs, pass.outputs);
        weights.load(part.table_of(channel), tile, 0, taps);
        kernels<Real>().multiply({tile.pixels(), pass.outputs, taps, grad.data(), grad.stride(),
                                  filter.data(), stride, terms.data(), stride, zeros.data(),
                                  &nothing});
        for (int i = 0; i < tile.pixels(); ++i) {
          add_window(g, tile.row + i / tile.columns, tile.column + i % tile.columns,
                     terms.data() + i * stride, weights.data() + i * stride, plane.data());
        }
      }
      store<Real>({plane.data(), 0, 0, g.x.in, 1}, pass.source.from(sample, channel, 0, 0),
                  {1, 1, g.y.in, g.x.in});
    }
  });
}

template void scatter_input_gradient<float>(const ConvGradArgs&);
template void scatter_input_gradient<double>(const ConvGradArgs&);

}  // namespace daconv::cpu
