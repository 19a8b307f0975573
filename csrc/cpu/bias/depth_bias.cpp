// The depth bias and its gradients are three products among the weight, a tile's features and the
// same tile of an image.
#include "cpu/bias/depth_bias.h"

#include "cpu/bias/feature_tile.h"
#include "cpu/lookahead.h"
#include "cpu/threads.h"

namespace daconv::cpu {
namespace {

constexpr int kTilePixels = 256;

// The weight or its gradient in scratch memory: a row for each channel and a column for each side
// tap and feature or, if `transposed`, the other way round.
template <typename Real>
class WeightMatrix {
 public:
  WeightMatrix(const DepthBias& bias, bool transposed, int64_t copies = 1)
      : bias_(bias),
        taps_(bias.geometry),
        channel_(transposed ? 1 : int64_t{kFeatures} * bias.geometry.taps()),
        feature_(transposed ? padded_stride<Real>(bias.channels) : 1),
        size_(int64_t{kFeatures} * bias.geometry.taps() * (transposed ? feature_ : bias.channels)),
        values_(size_ * copies, 0) {}

  int64_t stride() const { return std::max(channel_, feature_); }
  Real* at(int tap, int64_t copy = 0) const {
    return values_.data() + copy * size_ + feature_ * kFeatures * tap;
  }

  void load_weight() const {
    load<Real>({bias_.weight, bias_.weight_dtype}, view(), extent());
    for_each_channel([&](Real* row, Real gain) {
      for (int64_t k = 0; k < side_features(); ++k) row[k * feature_] = gain * row[whole(k)];
    });
  }

  void store_sum(int64_t copies, const View& grad_weight) const {
    Real* sums = values_.data();
    for (int64_t copy = 1; copy < copies; ++copy) {
      for (int64_t i = 0; i < size_; ++i) sums[i] += sums[copy * size_ + i];
    }
    for_each_channel([&](Real* row, Real gain) {
      for (int64_t k = side_features() - 1; k >= 0; --k) {
        row[whole(k)] = gain * std::exchange(row[k * feature_], 0);
      }
    });
    store<Real>(view(), {grad_weight, bias_.weight_dtype}, extent());
  }

 private:
  int64_t side_features() const { return int64_t{kFeatures} * taps_.count; }
  // Where feature `k` lies while the centre tap is there too.
  int64_t whole(int64_t k) const {
    return feature_ * (k < int64_t{kFeatures} * taps_.centre ? k : k + kFeatures);
  }
  Extent extent() const {
    return {bias_.channels, kFeatures, bias_.geometry.y.kernel, bias_.geometry.x.kernel};
  }
  View view() const {
    const int64_t tap = feature_ * kFeatures;
    return {values_.data(), channel_, feature_, tap * bias_.geometry.x.kernel, tap};
  }

  template <typename Visit>
  void for_each_channel(const Visit& visit) const {
    const Scratch<Real> gains(bias_.channels, 1);
    if (bias_.gain) {
      load<Real>(channel_image(bias_.gain, bias_.weight_dtype), {gains.data(), 0, 1, 0, 0},
                 {1, bias_.channels, 1, 1});
    }
    for (int c = 0; c < bias_.channels; ++c) visit(values_.data() + c * channel_, gains.data()[c]);
  }

  const DepthBias& bias_;
  SideTaps taps_;
  int64_t channel_, feature_, size_;
  Scratch<Real> values_;
};

int threads_of(const DepthBias& bias) {
  const Geometry& g = bias.geometry;
  return threads_for(1.0 * g.out_pixels() * g.taps() * kFeatures * bias.channels);
}

// For results that do not depend on the tiling.
BiasTiling busy_tiling(const DepthBias& bias) {
  const BiasTiling large(bias.geometry, kTilePixels);
  if (enough_tasks(large.count(), threads_of(bias))) return large;
  return {bias.geometry, kTilePixels / 4};
}

// Lanes run along whatever is adjacent in the output, so that nothing is transposed.
template <typename Real>
void add_bias(const DepthBiasArgs& a) {
  const DepthBias& bias = a.bias;
  const bool along_channels = a.output.c == 1 && bias.channels >= kernels<Real>().lanes;
  const BiasTiling tiling = busy_tiling(bias);
  const Parts chunks = tap_chunks(SideTaps(bias.geometry));
  const Image input{a.input, bias.dtype};
  const WeightMatrix<Real> weights(bias, along_channels);
  weights.load_weight();
  share_tasks(tiling.count(), threads_of(bias), [&](Tasks& tasks) {
    FeatureTile<Real> features(bias, tiling);
    const int64_t stride = along_channels ? weights.stride() : features.stride();
    const Scratch<Real> sums(stride * (along_channels ? tiling.most_pixels() : bias.channels), 0);
    Lookahead ahead;
    while (tasks.next()) {
      const BiasTile tile = tiling[tasks.index()];
      const BiasTile next = tiling[std::min(tasks.index() + 1, tiling.count() - 1)];
      const View view =
          along_channels ? tile.view(sums.data(), 1, stride) : tile.view(sums.data(), stride, 1);
      ahead.clear();
      ahead.add(next.of(input), next.extent(bias.channels));
      features.move_to(tile);
      load<Real>(tile.of(input), view, tile.extent(bias.channels));
      for (int c = 0; c < chunks.count(); ++c) {
        const Real* const values = features.features(chunks[c]);
        const Real* const own = weights.at(chunks[c].first);
        const int inner = kFeatures * chunks[c].count;
        if (along_channels) {
          kernels<Real>().multiply({tile.pixels(), inner, bias.channels, values, 1, own, stride,
                                    sums.data(), stride, nullptr, ahead.upcoming(),
                                    features.stride()});
        } else {
          kernels<Real>().multiply({bias.channels, inner, tile.pixels(), own, weights.stride(),
                                    values, stride, sums.data(), stride, nullptr,
                                    ahead.upcoming()});
        }
      }
      store<Real>(view, tile.of({a.output, bias.dtype}), tile.extent(bias.channels));
    }
  });
}

// The tiles are split in the same way on any count of threads, so that the bits repeat.
template <typename Real>
void weight_gradient(const DepthBiasGradArgs& a) {
  constexpr int64_t kMostSplits = 64, kLeastSplitTiles = 4;
  const DepthBias& bias = a.bias;
  const BiasTiling tiling(bias.geometry, kTilePixels / 2);
  const Parts chunks = tap_chunks(SideTaps(bias.geometry));
  const int64_t fewest = std::max<int64_t>(kLeastSplitTiles, chunks.count());
  const int64_t splits = std::clamp<int64_t>(tiling.count() / fewest, 1, kMostSplits);
  const WeightMatrix<Real> sums(bias, true, splits);
  share_tasks(splits, threads_of(bias), [&](Tasks& tasks) {
    FeatureTile<Real> features(bias, tiling);
    const int64_t stride = padded_stride<Real>(bias.channels);
    const Scratch<Real> grad(stride * tiling.most_pixels(), 0);
    Upcoming nothing{};
    while (tasks.next()) {
      const int64_t split = tasks.index(), end = (split + 1) * tiling.count() / splits;
      for (int64_t index = split * tiling.count() / splits; index < end; ++index) {
        const BiasTile tile = tiling[index];
        features.move_to(tile);
        load<Real>(tile.of({a.grad_output, bias.dtype}), tile.view(grad.data(), 1, stride),
                   tile.extent(bias.channels));
        for (int c = 0; c < chunks.count(); ++c) {
          kernels<Real>().multiply({kFeatures * chunks[c].count, tile.pixels(), bias.channels,
                                    features.features(chunks[c]), features.stride(), grad.data(),
                                    stride, sums.at(chunks[c].first, split), sums.stride(), nullptr,
                                    &nothing});
        }
      }
    }
  });
  sums.store_sum(splits, a.grad_weight);
}

template <typename Real>
void step_gradients(const DepthBiasGradArgs& a) {
  const DepthBias& bias = a.bias;
  const BiasTiling tiling = busy_tiling(bias);
  const SideTaps taps(bias.geometry);
  const Parts chunks = tap_chunks(taps);
  const Image table = table_image(a.grad_steps, bias.geometry, bias.dtype);
  const auto missing = static_cast<Real>(bias.missing);
  const WeightMatrix<Real> weights(bias, true);
  weights.load_weight();
  share_tasks(tiling.count(), threads_of(bias), [&](Tasks& tasks) {
    FeatureTile<Real> features(bias, tiling);
    const int64_t stride = features.stride();
    const Scratch<Real> grad(stride * bias.channels, 0), sums(stride * kFeatures * chunks.size);
    const Scratch<Real> zeros(std::max<int64_t>(stride, int64_t{kFeatures} * chunks.size), 0);
    Upcoming nothing{};
    while (tasks.next()) {
      const BiasTile tile = tiling[tasks.index()];
      const auto store_tap = [&](Real* values, int tap) {
        store<Real>(tile.view(values, 0, 1), tile.of(table, tap), tile.extent(1));
      };
      features.move_to(tile);
      load<Real>(tile.of({a.grad_output, bias.dtype}), tile.view(grad.data(), stride, 1),
                 tile.extent(bias.channels));
      if (taps.centre < bias.geometry.taps()) store_tap(zeros.data(), taps.centre);
      for (int c = 0; c < chunks.count(); ++c) {
        const Range chunk = chunks[c];
        kernels<Real>().multiply({kFeatures * chunk.count, bias.channels, tile.pixels(),
                                  weights.at(chunk.first), weights.stride(), grad.data(), stride,
                                  sums.data(), stride, zeros.data(), &nothing});
        for (int t = 0; t < chunk.count; ++t) {
          const Real* depths = features.depth_at(chunk.first + t);
          Real* own = sums.data() + stride * kFeatures * t;
          for (int p = 0; p < tile.pixels(); ++p) {
            own[p] = step_gradient(positive_or_nan(features.centres()[p], missing),
                                   positive_or_nan(depths[p], missing), own + p, stride);
          }
          store_tap(own, taps[chunk.first + t]);
        }
      }
    }
  });
}

template <typename Real>
void backward(const DepthBiasGradArgs& a) {
  if (a.grad_weight.data) weight_gradient<Real>(a);
  if (a.grad_steps) step_gradients<Real>(a);
}

}  // namespace

void depth_bias(const DepthBiasArgs& args) {
  args.bias.dtype == DType::kFloat64 ? add_bias<double>(args) : add_bias<float>(args);
}

void depth_bias_backward(const DepthBiasGradArgs& args) {
  args.bias.dtype == DType::kFloat64 ? backward<double>(args) : backward<float>(args);
}

}  // namespace daconv::cpu
