// The CPU back end: picks the type of the sums and the kind of layer.
#include <algorithm>
#include <optional>
#include <utility>

#include "backend.h"
#include "cpu/bias/depth_bias.h"
#include "cpu/primitives.h"
#include "cpu/tile_buffer.h"
#include "phase_cost.h"

namespace daconv {
namespace cpu {
namespace {

bool scatters(const ConvShape& shape) {
  constexpr int kMostTries = 64, kMostPhases = 256;
  constexpr double kElementsWorthAPass = 2048;
  const PhaseCost cost(shape.geometry);
  const double elements = 1.0 * shape.geometry.in_pixels() * shape.in_channels;
  return cost.tries > kMostTries ||
         (cost.phases > kMostPhases &&
          elements < kElementsWorthAPass * static_cast<double>(cost.phases));
}

// A table is quicker, since it is worked out once, but that of a large kernel dwarfs the images.
bool reads_depth(const ConvShape& shape) {
  constexpr int kMostTaps = 49;
  constexpr int64_t kSmallTable = 1 << 21;
  const Geometry& g = shape.geometry;
  const bool dwarfs =
      g.taps() > std::min<int64_t>(kMostTaps, int64_t{shape.in_channels} + shape.out_channels);
  return dwarfs && int64_t{g.out_pixels()} * g.taps() > kSmallTable && !scatters(shape);
}

// Calls `run` with tap weights as a Pass takes them.
template <typename Real, typename Args, typename Run>
void with_tap_weights(Args args, const Run& run) {
  TapWeights& taps = args.taps;
  const Geometry& g = args.shape.geometry;
  std::optional<Scratch<Real>> scales;
  if (taps.is_pending()) {
    similarity<Real>(*std::exchange(taps.similarity, nullptr));
  } else if (taps.similarity && taps.similarity->divisor != Divisor::kNone) {
    window_scales(*taps.similarity, scales.emplace(g.out_pixels()).data());
    taps = {scales->data(), taps.similarity, {g.out_area(), 0, 0, g.x.out, 1}};
  }
  run(args);
}

template <typename Real>
void run(const Pass& pass) {
  const Sweep& sweep = pass.sweep;
  if (sweep.taps() == 0) {
    // No window reads this phase of the stride.
    const int channels = pass.groups * pass.outputs;
    Real zero = 0;
    const auto bias =
        pass.bias ? std::optional(load_bias<Real>(pass.bias, channels)) : std::nullopt;
    store<Real>({bias ? bias->data() : &zero, 0, bias ? 1 : 0, 0, 0}, pass.target,
                {sweep.batch, channels, sweep.y.targets, sweep.x.targets});
  } else if (pass.depthwise()) {
    run_depthwise<Real>(pass);
  } else {
    run_dense<Real>(pass);
  }
}

template <typename Real>
void forward(const ConvArgs& args) {
  with_tap_weights<Real>(args, [](const ConvArgs& a) { run<Real>(forward_pass(a)); });
}

template <typename Real>
void backward(const ConvGradArgs& args) {
  const ConvShape& shape = args.shape;
  const auto pass_with = [&](const TapWeights& taps) {
    return forward_pass({shape, args.input, args.weight, taps, nullptr, args.grad_output});
  };
  with_tap_weights<Real>(args, [&](const ConvGradArgs& a) {
    if (a.grad_input.data && scatters(shape)) {
      scatter_input_gradient<Real>(a);
    } else if (a.grad_input.data) {
      for_each_input_gradient_pass(a, run<Real>);
    }
    if (a.grad_weight.data || a.grad_bias) {
      weight_gradient<Real>(pass_with(a.taps), {a.grad_weight, shape.dtype},
                            channel_image(a.grad_bias, shape.dtype));
    }
  });
  if (!args.grad_taps) return;
  const Pass pass = pass_with({args.grad_taps, nullptr, args.taps.strides});
  pass.depthwise() ? depthwise_tap_gradient<Real>(pass) : dense_tap_gradient<Real>(pass);
}

template <typename Call>
void with_sum_type(DType dtype, const Call& call) {
  return dtype == DType::kFloat64 ? call(double{}) : call(float{});
}

}  // namespace
}  // namespace cpu

const Backend& cpu_backend() {
  using cpu::with_sum_type;
  static const Backend backend{
      [](const SimilarityArgs& a) {
        with_sum_type(a.dtype, [&](auto real) { cpu::similarity<decltype(real)>(a); });
      },
      [](const SimilarityGradArgs& a) {
        with_sum_type(a.forward.dtype,
                      [&](auto real) { cpu::similarity_backward<decltype(real)>(a); });
      },
      [](const ConvArgs& a) {
        with_sum_type(a.shape.dtype, [&](auto real) { cpu::forward<decltype(real)>(a); });
      },
      [](const ConvGradArgs& a) {
        with_sum_type(a.shape.dtype, [&](auto real) { cpu::backward<decltype(real)>(a); });
      },
      cpu::depth_bias,
      cpu::depth_bias_backward,
      [](const ConvShape& /*shape*/) { return std::string("cpu"); },
      cpu::reads_depth};
  return backend;
}

}  // namespace daconv
