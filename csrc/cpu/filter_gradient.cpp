// The gradients of the filter and the bias.
#include "cpu/filter_summer.h"
#include "cpu/primitives.h"

namespace daconv::cpu {
namespace {

template <typename Real>
void store_filter_block(const FilterPlan<Real>& plan, const FilterBlock& block, Real* sums,
                        int kernel_width, const Image& grad_weight) {
  const Parts& parts = plan.chunking.channels;
  for (int g = 0; g < block.groups.count; ++g) {
    for (int c = 0; c < block.inputs.count; c += parts.size) {
      const Range channels = parts[(block.inputs.first + c) / parts.size];
      const int64_t tap = channels.count * plan.stride;
      const int output = plan.first_output(block) + g * block.outputs.count;
      store<Real>({sums + plan.offset(g, c), 1, plan.stride, kernel_width * tap, tap},
                  grad_weight.from(output, channels.first, 0, 0),
                  {block.outputs.count, channels.count, plan.taps / kernel_width, kernel_width});
    }
  }
}

}  // namespace

template <typename Real>
void weight_gradient(const Pass& pass, const Image& grad_weight, const Image& grad_bias) {
  const int threads = threads_for(pass.multiply_adds());
  const FilterPlan<Real> plan(pass, static_cast<bool>(grad_weight), threads);
  const int64_t size = plan.block_size(), blocks = plan.blocks(), splits = plan.splits.count();
  const auto has_bias = [&](const FilterBlock& block) {
    return grad_bias && block.inputs.first == 0;
  };
  const auto store_block = [&](const FilterBlock& block, Real* sums) {
    if (grad_weight) store_filter_block(plan, block, sums, pass.kernel_width, grad_weight);
    if (!has_bias(block)) return;
    store<Real>({sums + plan.bias_offset(), 0, 1, 0, 0},
                grad_bias.from(0, plan.first_output(block), 0, 0),
                {1, block.groups.count * block.outputs.count, 1, 1});
  };

  const Scratch<Real> partial_sums(splits > 1 ? splits * blocks * size : 0);
  share_tasks(splits * blocks, threads, [&](Tasks& tasks) {
    FilterSummer<Real> summer(pass, plan);
    const Scratch<Real> own_sums(splits > 1 ? 0 : size);
    while (tasks.next()) {
      const FilterBlock block = plan.block(tasks.index() % blocks);
      const Range tiles = plan.splits[tasks.index() / blocks];
      Real* sums = splits > 1 ? partial_sums.data() + tasks.index() * size : own_sums.data();
      std::fill_n(sums, size, Real{0});
      for (int i = tiles.first; i < tiles.end(); ++i) {
        summer.add_tile(block, plan.tiling[i], plan.tiling[i + 1], sums,
                        has_bias(block) ? sums + plan.bias_offset() : nullptr);
      }
      if (splits == 1) store_block(block, sums);
    }
  });
  if (splits == 1) return;

  share_tasks(blocks, threads, [&](Tasks& tasks) {
    while (tasks.next()) {
      Real* sums = partial_sums.data() + tasks.index() * size;
      for (int64_t split = 1; split < splits; ++split) {
        const Real* other = sums + split * blocks * size;
        for (int64_t i = 0; i < size; ++i) sums[i] += other[i];
      }
      store_block(plan.block(tasks.index()), sums);
    }
  });
}

template void weight_gradient<float>(const Pass&, const Image&, const Image&);
template void weight_gradient<double>(const Pass&, const Image&, const Image&);

}  // namespace daconv::cpu
