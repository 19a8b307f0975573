// The weight gradient, as a matrix product over pixels. A block's first warpgroup produces stages,
// and each of the other three consumes them for one slab of the weight.
#include "cuda/dense/dense.h"
#include "cuda/dense/weight_grad_consumer.cuh"
#include "cuda/dense/weight_grad_producer.cuh"

namespace daconv {
namespace {

constexpr int kThreads = (1 + kStripTaps) * kWarpgroup;

template <typename Engine, typename T, int kColumns>
__global__ __launch_bounds__(kThreads, 1) void dense_weight_grad_kernel(
    const __grid_constant__ WeightGradParams p) {
  if constexpr (Engine::kCompiled) {
    static constexpr int kProducerRegisters = 80;
    static constexpr int kConsumerRegisters = 144;
    WeightGradBlock<T, kColumns> block(p);
    block.ring.init(kWarpgroup, kStripTaps * kWarpgroup / kWarp);
    Engine::prepare(&p.input.map);
    __syncthreads();
    await_earlier_kernels();
    if (uniform_warp_index() < kWarpgroup / kWarp) {
      Engine::template become_producer<kProducerRegisters>();
      WeightGradProducer<Engine, T, kColumns>(block).run();
    } else {
      Engine::template become_consumer<kConsumerRegisters>();
      WeightGradConsumer<Engine, T, kColumns>(block).run();
    }
  }
}

template <typename Engine>
void launch_with(const Gpu& gpu, DType dtype, const WeightGradParams& p) {
  const Grid grid{int64_t{p.by_sets.divisor()} * p.by_column_tiles.divisor() * p.splits, kThreads,
                  p.stages * p.stage_bytes + kBarrierRoom};
  with_tensor_core_type(dtype, [&](auto type) {
    using T = decltype(type);
    const auto kernel =
        kernel_if(p.columns == kPanelColumns, dense_weight_grad_kernel<Engine, T, kPanelColumns>,
                  dense_weight_grad_kernel<Engine, T, 2 * kPanelColumns>);
    launch(gpu, kernel, grid, p);
  });
}

}  // namespace

void launch_weight_grad(const Gpu& gpu, Family family, DType dtype,
                        const WeightGradParams& params) {
  (family == Family::kSm90 ? launch_with<Sm90> : launch_with<Sm80>)(gpu, dtype, params);
}

}  // namespace daconv
