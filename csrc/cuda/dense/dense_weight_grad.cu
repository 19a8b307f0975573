// The weight gradient, as a matrix product over pixels.
//
// The first warpgroup produces stages of (grad_output tile, strips, tap weights, each pixel's strip
// row). Each of the other three takes one slab of the weight: it loads the input transposed, scales
// it and multiplies. The blocks that share a tile of grad_output take turns at summing its columns
// for the bias.
#include "cuda/dense/dense.h"
#include "cuda/dense/ring.cuh"
#include "cuda/dense/strip.cuh"

namespace daconv {
namespace {

constexpr int kThreads = (1 + kStripTaps) * kWarpgroup;
constexpr int kUnitSteps = kUnitBytes / kStepBytes;
constexpr int kMostUnits = 2;

// One tap and kGradInputs input channels.
struct Slab {
  int row, column, first_input;
  bool exists;
};

DACONV_DEVICE Slab slab_of(const WeightGradParams& p, int set, int index) {
  const int width = p.sweep.kernel_width;
  const int height = p.sweep.y.phase[0].taps;
  if (p.strip.taps > 1) {
    const int column = set % p.row_sets * kStripTaps + index;
    const int line = set / p.row_sets;
    return {line % height, column, line / height * kGradInputs, column < width};
  }
  const int slab = set * kStripTaps + index;
  const int tap = slab / p.chunks;
  return {tap / width, tap % width, slab % p.chunks * kGradInputs, tap < p.sweep.taps};
}

template <typename Engine, typename T, int kColumns>
class WeightGrad {
 public:
  DACONV_DEVICE explicit WeightGrad(const WeightGradParams& params)
      : p(params),
        ring_(tile_memory(), p.stage_bytes, p.stages, tile_memory() + p.stages * p.stage_bytes),
        split_(blockIdx.x) {
    set_ = p.by_sets.peel(split_);
    column_tile_ = p.by_column_tiles.peel(split_);
    bundle_ = column_tile_;
    const int within = p.by_bundle_tiles.peel(bundle_);
    first_output_ = bundle_ * p.bundles.targets + within * kColumns;
    output_end_ = min((bundle_ + 1) * p.bundles.targets, p.out_channels);
  }

  DACONV_DEVICE void run() {
    static constexpr int kProducerRegisters = 80;
    static constexpr int kConsumerRegisters = 144;
    ring_.init(kWarpgroup, kStripTaps * kWarpgroup / kWarp);
    Engine::prepare(&p.input.map);
    __syncthreads();
    await_earlier_kernels();
    if (uniform_warp_index() < kWarpgroup / kWarp) {
      Engine::template become_producer<kProducerRegisters>();
      produce();
    } else {
      Engine::template become_consumer<kConsumerRegisters>();
      consume();
    }
  }

 private:
  static constexpr bool kTf32 = sizeof(T) == 4;
  static constexpr int kBytes = sizeof(T);
  static constexpr int kUnit = kUnitBytes / kBytes;  // pixels
  static constexpr int kStep = kStepBytes / kBytes;
  static constexpr int kRowChannels = kPanelRowBytes / kBytes;
  static constexpr int kParts = kGradInputs / kRowChannels;  // side by side, of one strip
  static constexpr int kLanePixels = kUnit / kQuad;          // of one unit

  // A stage's parts.
  DACONV_DEVICE int grad_bytes() const { return p.step_pixels * kColumns * kBytes; }
  DACONV_DEVICE int panel_bytes() const { return p.step_pixels * kPanelRowBytes; }
  DACONV_DEVICE uint32_t strip(int index, int part = 0) const {
    return ring_.data() + grad_bytes() +
           (index * kParts + part) * p.strip.walk.rows * kPanelRowBytes;
  }
  DACONV_DEVICE uint32_t tap_weights(int slab) const {
    return strip(p.strips()) + slab * p.step_pixels * kWordBytes;
  }
  DACONV_DEVICE uint32_t strip_rows() const { return tap_weights(kStripTaps); }

  // Values for each pixel are ordered so that a lane finds those of its depth in whole vectors.
  static DACONV_DEVICE int slot_by_depth(int pixel) {
    const int word = pixel / kPerWord<T>;
    const int own = word / kQuad * kPerWord<T> + pixel % kPerWord<T>;
    return (own / 4 * kQuad + word % kQuad) * 4 + own % 4;
  }
  static DACONV_DEVICE void load_by_depth(uint32_t (&to)[kLanePixels], uint32_t unit) {
#pragma unroll
    for (int i = 0; i < kLanePixels; i += 4) {
      ptx::load_vector(to + i, unit + (i + quad_lane()) * kVectorBytes);
    }
  }

  // The same for the rows that it gives to ldmatrix.
  static DACONV_DEVICE int slot_by_matrix_row(int pixel) {
    return pixel / kUnit * kUnit + pixel % kStep * kUnitSteps + pixel % kUnit / kStep;
  }

  // The slab's input channel for the lane's row g or g + 8. TF32 is read in pairs of words, and
  // this order keeps them in different banks.
  static DACONV_DEVICE int own_input(int row) {
    const int warp = warp_index() % 4;
    const int quad = quad_index();
    if (!kTf32) return warp * kSlabPixels + quad + 8 * row;
    return warp / 2 * kRowChannels + warp % 2 * 8 + quad / 2 % 2 * 16 + quad / 4 * 4 +
           quad % 2 * 2 + row;
  }

  DACONV_DEVICE void copy_grad_output(int step) const {
    if constexpr (kTf32) {
      const char* from = p.grad_panels + (int64_t{column_tile_} * p.steps + step) * grad_bytes();
      Engine::fetch(ring_.data(), from, grad_bytes(), ring_.full());
    } else if constexpr (Engine::kFamily == Family::kSm90) {
      if (!Engine::leads()) return;
      ptx::expect_bytes(ring_.full(), grad_bytes());
#pragma unroll
      for (int panel = 0; panel < kColumns / kPanelColumns; ++panel) {
        ptx::copy_box(ring_.data() + panel * panel_bytes(), &p.grad_output.map,
                      first_output_ + panel * kPanelColumns, step * p.step_pixels, ring_.full());
      }
    } else {
      constexpr int kRowLanes = kPanelRowBytes / kVectorBytes;
      constexpr int kPassRows = kWarpgroup / kRowLanes;
      const Pixels& grad = p.grad_output.pixels;
      const int channel = first_output_ + threadIdx.x % kRowLanes * kPerVector<T>;
      const int pixel = step * p.step_pixels + threadIdx.x / kRowLanes;
      const char* from = pixel_at(grad, pixel) + channel * kBytes;
      const uint32_t to = ring_.data() + swizzle<kPanelRowBytes>(threadIdx.x * kVectorBytes);
#pragma unroll 4
      for (int row = 0; row < p.step_pixels; row += kPassRows) {
#pragma unroll
        for (int column = 0; column < kColumns; column += kPanelColumns) {
          ptx::copy_vector(to + column / kPanelColumns * panel_bytes() + row * kPanelRowBytes,
                           from + column * kBytes,
                           pixel + row < p.sweep.pixels() && channel + column < output_end_);
        }
        from = ptx::advanced(from, kPassRows, grad.pitch);
      }
    }
  }

  DACONV_DEVICE void produce() {
    const Sweep& sweep = p.sweep;
    const Slab slabs[kStripTaps] = {slab_of(p, set_, 0), slab_of(p, set_, 1), slab_of(p, set_, 2)};
    const int weight_slot = slot_by_depth(threadIdx.x) * kWordBytes;
    const int row_slot = kTf32 ? weight_slot : slot_by_matrix_row(threadIdx.x) * kWordBytes;
#pragma unroll 1
    for (int step = split_; step < p.steps; step += p.splits) {
      const Span span(sweep, step * p.step_pixels, p.step_pixels);
      const Position own = sweep.locate(step * p.step_pixels + threadIdx.x);
      const float* const table = p.table + sweep.table_offset(own.sample, 0, own.y, own.x);
      ring_.wait_until_empty();
      if (Engine::fetches()) {
        copy_grad_output(step);
#pragma unroll
        for (int i = 0; i < kStripTaps; ++i) {
          if (i == p.strips() || !slabs[i].exists) break;
          const StripLoader<Engine, T, kPanelRowBytes, kMostUnits * kUnit> loader(
              sweep, p.strip, sweep.only_phases(), span, slabs[i].row, slabs[i].column);
          const int first = bundle_ * p.bundles.sources + slabs[i].first_input;
#pragma unroll
          for (int part = 0; part < kParts; ++part) {
            loader.copy(strip(i, part), p.input, first + part * kRowChannels, ring_.full());
          }
        }
      }
      if (threadIdx.x < p.step_pixels) {
#pragma unroll
        for (int i = 0; i < kStripTaps; ++i) {
          const int tap = slabs[i].row * sweep.kernel_width + slabs[i].column;
          ptx::copy_float(tap_weights(i) + weight_slot, table + int64_t{tap} * sweep.table_area(),
                          slabs[i].exists && own.sample < sweep.batch);
        }
        ptx::store_word(strip_rows() + row_slot,
                        span.row(sweep, p.strip, threadIdx.x) * kPanelRowBytes);
      }
      ptx::arrive_after_copies_and_stores(ring_.full());
      ring_.advance();
    }
    ptx::wait_for_copies();
  }

  // Rows are the warp's 16 input channels, and depth is the unit that starts at `pixel`.
  DACONV_DEVICE void load_input(Fragment (&to)[kUnitSteps], int slab, int pixel) const {
    const bool shared = p.strip.taps > 1;
    const int lane = lane_index();
    const int channel = kTf32 ? own_input(0) : warp_index() % 4 * kSlabPixels + lane / 8 % 2 * 8;
    const uint32_t first = strip(shared ? 0 : slab, kTf32 ? warp_index() % 4 / 2 : 0);
    const int shift =
        (shared ? slab * p.sweep.x.step * kPanelRowBytes : 0) + channel % kRowChannels * kBytes;
    const uint32_t unit = strip_rows() + pixel * kWordBytes;
    if constexpr (kTf32) {
      uint32_t rows[kLanePixels];
      load_by_depth(rows, unit);
#pragma unroll
      for (int i = 0; i < kLanePixels; ++i) {
        ptx::load_pair(to[i / 2] + i % 2 * 2, first + swizzle<kPanelRowBytes>(rows[i] + shift));
      }
    } else {
      uint32_t rows[kUnitSteps];
      ptx::load_vector(rows, unit + (lane % 8 + lane / 16 * 8) * kVectorBytes);
#pragma unroll
      for (int i = 0; i < kUnitSteps; ++i) {
        ptx::load_transposed_matrices(to[i], first + swizzle<kPanelRowBytes>(rows[i] + shift));
      }
    }
  }

  DACONV_DEVICE void load_scaled_input(Fragment (&to)[kUnitSteps], int slab, int pixel) const {
    load_input(to, slab, pixel);
    uint32_t weights[kLanePixels];
    load_by_depth(weights, tap_weights(slab) + pixel * kWordBytes);
#pragma unroll
    for (int word = 0; word < 4 * kUnitSteps; ++word) {
      const uint32_t* const own = weights + word / 2 * kPerWord<T>;
      const uint32_t factors =
          factor_word<T>(__uint_as_float(own[0]), __uint_as_float(own[kPerWord<T> - 1]));
      to[word / 4][word % 4] = scaled<T>(to[word / 4][word % 4], factors);
    }
  }

  // Adds one unit of grad_output to the lane's shares of columns `column` + g and + g + 8.
  DACONV_DEVICE void add_columns(float (&shares)[2], uint32_t unit, int column) const {
    const int lane = lane_index();
#pragma unroll
    for (int step = 0; step < kUnitSteps; ++step) {
      Fragment grad;
      if constexpr (kTf32) {
        constexpr int kRow = Engine::kRowBytes;
        const int depth = step * kStepBytes + lane / 16 * kVectorBytes;
        const int row = depth / kRow * kColumns + column + lane % 16;
        ptx::load_matrices(grad, unit + swizzle<kRow>(row * kRow + depth % kRow));
      } else {
        const int row = step * kStep + lane % 8 + lane / 16 * 8;
        const int own = column % kPanelColumns + lane / 8 % 2 * 8;
        ptx::load_transposed_matrices(
            grad, unit + column / kPanelColumns * panel_bytes() +
                      swizzle<kPanelRowBytes>(row * kPanelRowBytes + own * kBytes));
      }
#pragma unroll
      for (int i = 0; i < 4 * kPerWord<T>; ++i) shares[i / kPerWord<T> % 2] += unpack<T>(grad, i);
    }
  }

  DACONV_DEVICE void consume() {
    constexpr int kUnitStride = kTf32 ? kColumns * kUnitBytes : kUnit * kPanelRowBytes;
    const int warp = uniform_warp_index() - kWarpgroup / kWarp;
    const int index = warp / 4;
    const bool multiplies = slab_of(p, set_, index).exists;
    const int bias_column = warp * kSlabPixels;
    const bool sums_bias = p.bias_slices && bias_column < kColumns;
    float sums[1][kColumns / 2] = {};
    float bias_shares[2] = {};
    int until_turn = set_;

#pragma unroll 1
    for (int step = split_; step < p.steps; step += p.splits) {
      const bool own_turn = until_turn == 0;
      until_turn = own_turn ? p.by_sets.divisor() - 1 : until_turn - 1;
      ring_.wait_until_full();
      uint32_t unit = ring_.data();
#pragma unroll 1
      for (int pixel = 0; pixel < p.step_pixels; pixel += kUnit, unit += kUnitStride) {
        if (sums_bias && own_turn) add_columns(bias_shares, unit, bias_column);
        if (!multiplies) continue;
        Fragment input[1][kUnitSteps];
        load_scaled_input(input[0], index, pixel);
        Engine::template multiply<T, !kTf32>(sums, input, unit,
                                             kTf32 ? kVectorBytes : panel_bytes());
      }
      ring_.release();
    }
    if (multiplies) store_weights(sums[0], slab_of(p, set_, index));
    if (sums_bias) store_bias(bias_shares, bias_column);
  }

  DACONV_DEVICE void store_weights(const float (&sums)[kColumns / 2], const Slab& slab) const {
    const int inputs = p.bundles.sources;
    const int64_t per_output = int64_t{p.sweep.taps} * inputs;
    const int input = slab.first_input + own_input(0);
    const int output = first_output_ + 2 * quad_lane();
    float* to = p.weight_slices + (int64_t{split_} * p.out_channels + output) * per_output +
                int64_t{slab.row * p.sweep.kernel_width + slab.column} * inputs + input;
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) {
      const int row = i / 2 % 2 * (kTf32 ? 1 : 8);
      if (input + row < inputs && i / 4 * 8 + i % 2 < output_end_ - output) {
        to[i % 2 * per_output + row] = sums[i];
      }
      if (i % 4 == 3) to += 8 * per_output;
    }
  }

  DACONV_DEVICE void store_bias(const float (&shares)[2], int column) const {
    const int64_t slice = int64_t{split_} * p.by_sets.divisor() + set_;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float sum = sum_over_lanes(shares[row], 1, kQuad);
      const int output = first_output_ + column + quad_index() + 8 * row;
      if (quad_lane() == 0 && output < output_end_) {
        p.bias_slices[slice * p.out_channels + output] = sum;
      }
    }
  }

  const WeightGradParams& p;
  Ring ring_;
  int split_, set_, column_tile_, bundle_, first_output_, output_end_;
};

template <typename Engine, typename T, int kColumns>
__global__ __launch_bounds__(kThreads, 1) void dense_weight_grad_kernel(
    const __grid_constant__ WeightGradParams p) {
  if constexpr (Engine::kCompiled) WeightGrad<Engine, T, kColumns>(p).run();
}

template <typename Engine>
void launch_with(const Gpu& gpu, DType dtype, const WeightGradParams& p) {
  const Grid grid{int64_t{p.by_sets.divisor()} * p.by_column_tiles.divisor() * p.splits, kThreads,
                  p.stages * p.stage_bytes + kBarrierRoom};
  with_tensor_core_type(dtype, [&](auto type) {
    using T = decltype(type);
    const auto kernel = p.columns == kPanelColumns
                            ? dense_weight_grad_kernel<Engine, T, kPanelColumns>
                            : dense_weight_grad_kernel<Engine, T, 2 * kPanelColumns>;
    launch(gpu, kernel, grid, p);
  });
}

}  // namespace

void launch_weight_grad(const Gpu& gpu, Family family, DType dtype,
                        const WeightGradParams& params) {
  (family == Family::kSm90 ? launch_with<Sm90> : launch_with<Sm80>)(gpu, dtype, params);
}

}  // namespace daconv
