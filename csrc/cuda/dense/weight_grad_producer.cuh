// The warpgroup that fills the weight gradient's stages.
#pragma once

#include "cuda/dense/strip.cuh"
#include "cuda/dense/weight_grad_block.cuh"
#include "cuda/taps/weigher.cuh"

namespace daconv {

template <typename Engine, typename T, int kColumns>
class WeightGradProducer {
 public:
  using Block = WeightGradBlock<T, kColumns>;

  DACONV_DEVICE explicit WeightGradProducer(Block& block) : p(block.p), block_(block) {}

  DACONV_DEVICE void run() {
    const Sweep& sweep = p.sweep;
    const Slab slabs[kStripTaps] = {slab_of(p, block_.set, 0), slab_of(p, block_.set, 1),
                                    slab_of(p, block_.set, 2)};
    const Weigher weigher(p.taps, sweep);
    const Phases phases = sweep.only_phases();
    Weigher::Tap taps[kStripTaps];
#pragma unroll
    for (int i = 0; i < kStripTaps; ++i) {
      const Slab slab = slabs[i].exists ? slabs[i] : slabs[0];
      const Weigher::Tap tap = weigher.tap(phases, slab.row, slab.column);
      taps[i] = {once(tap.offset), once(tap.y), once(tap.x)};
    }
    // Each step's weights are loaded one step early, and sent for kPrefetchSteps before that.
    float own, values[kStripTaps];
    const auto load_weights = [&](int step) {
      if (threadIdx.x >= p.step_pixels) return;
      const int pixel = step * p.step_pixels + threadIdx.x;
      const Position at = sweep.locate(pixel);
      own = weigher.load_own(phases, at);
#pragma unroll
      for (int i = 0; i < kStripTaps; ++i) values[i] = weigher.load(weigher.pixel(at), taps[i]);
      if (Engine::kFamily == Family::kSm80 && !p.taps.table) return;  // its steps are long enough
      const Weigher::Pixel later =
          weigher.pixel(sweep.locate(pixel + kPrefetchSteps * p.splits * p.step_pixels));
#pragma unroll
      for (int i = 0; i < kStripTaps; ++i) {
        if (i > 0 && !p.taps.table) break;  // adjacent taps' depths share a line
        if (weigher.exists(later, taps[i])) ptx::prefetch(later.values + taps[i].offset);
      }
    };
    load_weights(block_.split);
#pragma unroll 1
    for (int step = block_.split; step < p.steps; step += p.splits) {
      const Span span(sweep, step * p.step_pixels, p.step_pixels);
      block_.ring.wait_until_empty();
      if (Engine::fetches()) {
        copy_grad_output(step);
#pragma unroll
        for (int i = 0; i < kStripTaps; ++i) {
          if (i == p.strips() || !slabs[i].exists) break;
          const StripLoader<Engine, T, kPanelRowBytes, kMostUnits * Block::kUnit> loader(
              sweep, p.strip, phases, span, slabs[i].row, slabs[i].column);
          const int first = block_.channels.first_source + slabs[i].first_input;
#pragma unroll
          for (int part = 0; part < Block::kParts; ++part) {
            loader.copy(block_.strip(i, part), p.input, first + part * Block::kRowChannels,
                        block_.ring.full());
          }
        }
      }
      if (threadIdx.x < p.step_pixels) {
#pragma unroll
        for (int i = 0; i < kStripTaps; ++i) {
          ptx::store<Block::kBytes>(
              block_.tap_weights(i) + inner_in_vector_order<T>(threadIdx.x) * Block::kBytes,
              factor_word<T>(weigher.weight(own, values[i]), 0));
        }
        ptx::store<1>(block_.strip_rows() + block_.row_slot(threadIdx.x),
                      span.row(sweep, p.strip, threadIdx.x));
      }
      Engine::end_stage(block_.ring.full());
      load_weights(step + p.splits);
      block_.ring.advance();
    }
    ptx::wait_for_copies();
  }

 private:
  static constexpr int kPrefetchSteps = 3;

  DACONV_DEVICE void copy_grad_output(int step) const {
    if constexpr (Block::kTf32) {
      const char* from =
          p.grad_panels + (int64_t{block_.column_tile} * p.steps + step) * block_.grad_bytes();
      Engine::fetch(block_.ring.data(), from, block_.grad_bytes(), block_.ring.full());
    } else if constexpr (Engine::kFamily == Family::kSm90) {
      if (!Engine::leads()) return;
      ptx::expect_bytes(block_.ring.full(), block_.grad_bytes());
#pragma unroll
      for (int panel = 0; panel < kColumns / kPanelColumns; ++panel) {
        ptx::copy_box(block_.ring.data() + panel * block_.panel_bytes(), &p.grad_output.map,
                      block_.channels.first_target + panel * kPanelColumns, step * p.step_pixels,
                      block_.ring.full());
      }
    } else {
      constexpr int kRowLanes = kPanelRowBytes / kVectorBytes;
      constexpr int kPassRows = kWarpgroup / kRowLanes;
      const Pixels& grad = p.grad_output.pixels;
      const int channel = block_.channels.first_target + threadIdx.x % kRowLanes * kPerVector<T>;
      const int pixel = step * p.step_pixels + threadIdx.x / kRowLanes;
      const char* from = pixel_at(grad, pixel) + channel * Block::kBytes;
      const uint32_t to = block_.ring.data() + swizzle<kPanelRowBytes>(threadIdx.x * kVectorBytes);
#pragma unroll 4
      for (int row = 0; row < p.step_pixels; row += kPassRows) {
#pragma unroll
        for (int column = 0; column < kColumns; column += kPanelColumns) {
          ptx::copy_vector(
              to + column / kPanelColumns * block_.panel_bytes() + row * kPanelRowBytes,
              from + column * Block::kBytes,
              pixel + row < p.sweep.pixels() && channel + column < block_.channels.target_end);
        }
        from = ptx::advanced(from, kPassRows, grad.pitch);
      }
    }
  }

  const WeightGradParams& p;
  Block& block_;
};

}  // namespace daconv
