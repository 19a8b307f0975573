// The CPU back end: picks the type of the sums and the kind of layer.
#include "backend.h"
#include "cpu/bias/depth_bias.h"
#include "cpu/primitives.h"

namespace daconv {
namespace cpu {
namespace {

template <typename Real>
void run(const Pass& pass) {
  const Sweep& sweep = pass.sweep;
  if (sweep.taps() == 0) {
    // No window reads this phase of the stride.
    Real zero = 0;
    store<Real>({&zero, 0, 0, 0, 0}, pass.target,
                {sweep.batch, pass.groups * pass.outputs, sweep.y.targets, sweep.x.targets});
  } else if (pass.depthwise()) {
    run_depthwise<Real>(pass);
  } else {
    run_dense<Real>(pass);
  }
}

template <typename Real>
void backward(const ConvGradArgs& a) {
  const DType dtype = a.shape.dtype;
  if (a.grad_input.data) for_each_input_gradient_pass(a, run<Real>);
  const Pass pass = forward_pass({a.shape, a.input, a.weight, a.taps, nullptr, a.grad_output});
  if (a.grad_weight.data || a.grad_bias) {
    weight_gradient<Real>(pass, {a.grad_weight, dtype}, channel_image(a.grad_bias, dtype));
  }
  if (a.grad_taps) {
    const auto tap_gradient =
        pass.depthwise() ? depthwise_tap_gradient<Real> : dense_tap_gradient<Real>;
    tap_gradient(pass, table_image(a.grad_taps, a.shape.geometry, dtype));
  }
}

void fill_if_pending(const TapWeights& taps) {
  if (taps.is_pending()) cpu_backend().similarity(*taps.similarity);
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
        cpu::fill_if_pending(a.taps);
        with_sum_type(a.shape.dtype,
                      [&](auto real) { cpu::run<decltype(real)>(cpu::forward_pass(a)); });
      },
      [](const ConvGradArgs& a) {
        cpu::fill_if_pending(a.taps);
        with_sum_type(a.shape.dtype, [&](auto real) { cpu::backward<decltype(real)>(a); });
      },
      cpu::depth_bias,
      cpu::depth_bias_backward,
      [](const ConvShape& /*shape*/) { return std::string("cpu"); }};
  return backend;
}

}  // namespace daconv
