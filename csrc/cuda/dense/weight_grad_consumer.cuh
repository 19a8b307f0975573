// A warpgroup that takes one slab of the weight gradient: it loads the input transposed, scales it
// and multiplies. The blocks that share a tile of grad_output take turns at summing its columns for
// the bias.
#pragma once

#include "cuda/dense/weight_grad_block.cuh"

namespace daconv {

template <typename Engine, typename T, int kColumns>
class WeightGradConsumer {
 public:
  using Block = WeightGradBlock<T, kColumns>;

  DACONV_DEVICE explicit WeightGradConsumer(Block& block) : p(block.p), block_(block) {}

  DACONV_DEVICE void run() {
    constexpr int kUnitStride =
        Block::kTf32 ? kColumns * kUnitBytes : Block::kUnit * kPanelRowBytes;
    const int warp = uniform_warp_index() - kWarpgroup / kWarp;
    const int index = warp / 4;
    const bool multiplies = once(int{slab_of(p, block_.set, index).exists}) != 0;
    const int bias_column = warp * kSlabPixels;
    const bool sums_bias = p.bias_slices && bias_column < kColumns;
    float sums[1][kColumns / 2] = {};
    float bias_shares[2] = {};
    const Reader reader = reader_of(index);
    int until_turn = block_.set;

    Engine::settle(sums);
#pragma unroll 1
    for (int step = block_.split; step < p.steps; step += p.splits) {
      block_.ring.wait_until_full();
      if (until_turn-- == 0) {
        until_turn = p.by_sets.divisor() - 1;
#pragma unroll 1
        for (int unit = 0; sums_bias && unit * Block::kUnit < p.step_pixels; ++unit) {
          add_columns(bias_shares, block_.ring.data() + unit * kUnitStride, bias_column);
        }
      }
      if (multiplies) {
        add_unit(sums, reader, 0, block_.ring.data());
        if (p.step_pixels > Block::kUnit)
          add_unit(sums, reader, Block::kUnit, block_.ring.data() + kUnitStride);
      }
      block_.ring.hold();
      if (!multiplies || Engine::kFamily == Family::kSm80) block_.ring.release_held();
    }
    Engine::settle(sums);
    if (multiplies) store_weights(sums[0], slab_of(p, block_.set, index));
    if (sums_bias) store_bias(bias_shares, bias_column);
  }

 private:
  static constexpr int kUnitSteps = kUnitBytes / kStepBytes;

  // The slab's input channel for the lane's row g or g + 8. TF32 is read in pairs of words, and
  // this order keeps them in different banks.
  static DACONV_DEVICE int own_input(int row) {
    const int warp = warp_index() % 4;
    const int quad = quad_index();
    if (!Block::kTf32) return warp * kSlabPixels + quad + 8 * row;
    return warp / 2 * Block::kRowChannels + warp % 2 * 8 + quad / 2 % 2 * 16 + quad / 4 * 4 +
           quad % 2 * 2 + row;
  }

  // Where a consumer lane reads, from the start of a stage.
  struct Reader {
    uint32_t strip, shift, rows, weights;
  };

  DACONV_DEVICE Reader reader_of(int slab) const {
    const bool shared = p.strip.taps > 1;
    const int lane = lane_index();
    const int channel =
        Block::kTf32 ? own_input(0) : warp_index() % 4 * kSlabPixels + lane / 8 % 2 * 8;
    const int shift = shared ? slab * p.sweep.x.step * kPanelRowBytes : 0;
    const auto kept = [&](uint32_t value) { return __shfl_sync(kAllLanes, value, lane); };
    return {once(block_.strip(shared ? 0 : slab, Block::kTf32 ? warp_index() % 4 / 2 : 0) -
                 block_.ring.data()),
            kept(shift + channel % Block::kRowChannels * Block::kBytes),
            kept(block_.strip_rows() - block_.ring.data() +
                 block_.row_slot(Block::kTf32 ? quad_lane() : lane % 8 + lane / 16 * 8)),
            kept(block_.tap_weights(slab) - block_.ring.data() + quad_lane() * kVectorBytes)};
  }

  // One unit, in two halves: each is loaded while the tensor cores work on the other. The rows of
  // the product are the warp's 16 input channels.
  DACONV_DEVICE void add_unit(float (&sums)[1][kColumns / 2], const Reader& reader, int pixel,
                              uint32_t grad) {
    constexpr int kHalfSteps = kUnitSteps / 2;
    const uint32_t stage = block_.ring.data();
    uint32_t rows[2] = {};
    if (Block::kTf32) ptx::load_pair(rows, stage + reader.rows + pixel);
    if (!Block::kTf32) rows[0] = ptx::load_word(stage + reader.rows + pixel);
    const auto address = [&](int index) {
      const uint32_t row = __byte_perm(rows[index / 4], 0, 0x4440 + index % 4);
      return stage + reader.strip + swizzle<kPanelRowBytes>(row * kPanelRowBytes + reader.shift);
    };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Fragment input[1][kHalfSteps];
      uint32_t factors[2 * kHalfSteps];
      ptx::load_vector(
          factors, stage + reader.weights + pixel * Block::kBytes + half * kQuad * kVectorBytes);
      Engine::wait_for_all_but_last();
#pragma unroll
      for (int i = 0; i < kHalfSteps; ++i) {
        const int step = half * kHalfSteps + i;
        if constexpr (Block::kTf32) {
          ptx::load_pair(input[0][i], address(2 * step));
          ptx::load_pair(input[0][i] + 2, address(2 * step + 1));
        } else {
          ptx::load_transposed_matrices(input[0][i], address(step));
        }
      }
      if (half == 1) block_.ring.release_held();
#pragma unroll
      for (int i = 0; i < 4 * kHalfSteps; ++i) {
        input[0][i / 4][i % 4] = scaled<T>(input[0][i / 4][i % 4], factors[i / 2]);
      }
      Engine::template multiply<T, !Block::kTf32>(
          sums, input, grad, half * kHalfSteps, Block::kTf32 ? kVectorBytes : block_.panel_bytes());
    }
  }

  // Adds one unit of grad_output to the lane's shares of columns `column` + g and + g + 8.
  DACONV_DEVICE void add_columns(float (&shares)[2], uint32_t unit, int column) const {
    const int lane = lane_index();
#pragma unroll
    for (int step = 0; step < kUnitSteps; ++step) {
      Fragment grad;
      if constexpr (Block::kTf32) {
        constexpr int kRow = Engine::kRowBytes;
        const int inner = step * kStepBytes + lane / 16 * kVectorBytes;
        const int row = inner / kRow * kColumns + column + lane % 16;
        ptx::load_matrices(grad, unit + swizzle<kRow>(row * kRow + inner % kRow));
      } else {
        const int row = step * Block::kStep + lane % 8 + lane / 16 * 8;
        const int own = column % kPanelColumns + lane / 8 % 2 * 8;
        ptx::load_transposed_matrices(
            grad, unit + column / kPanelColumns * block_.panel_bytes() +
                      swizzle<kPanelRowBytes>(row * kPanelRowBytes + own * Block::kBytes));
      }
#pragma unroll
      for (int i = 0; i < 4 * kPerWord<T>; ++i) shares[i / kPerWord<T> % 2] += unpack<T>(grad, i);
    }
  }

  DACONV_DEVICE void store_weights(const float (&sums)[kColumns / 2], const Slab& slab) const {
    const int inputs = p.outputs.bundles.sources;
    const int64_t per_output = int64_t{p.sweep.taps} * inputs;
    const int input = slab.first_input + own_input(0);
    const int output = block_.channels.first_target + 2 * quad_lane();
    float* to = p.weight_slices +
                (int64_t{block_.split} * p.outputs.target_channels + output) * per_output +
                int64_t{slab.row * p.sweep.kernel_width + slab.column} * inputs + input;
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) {
      const int row = i / 2 % 2 * (Block::kTf32 ? 1 : 8);
      if (input + row < inputs && i / 4 * 8 + i % 2 < block_.channels.target_end - output) {
        to[i % 2 * per_output + row] = sums[i];
      }
      if (i % 4 == 3) to += 8 * per_output;
    }
  }

  DACONV_DEVICE void store_bias(const float (&shares)[2], int column) const {
    const int64_t slice = int64_t{block_.split} * p.by_sets.divisor() + block_.set;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float sum = sum_over_lanes(shares[row], 1, kQuad);
      const int output = block_.channels.first_target + column + quad_index() + 8 * row;
      if (quad_lane() == 0 && output < block_.channels.target_end) {
        p.bias_slices[slice * p.outputs.target_channels + output] = sum;
      }
    }
  }

  const WeightGradParams& p;
  Block& block_;
};

}  // namespace daconv
