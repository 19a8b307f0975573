// The weight gradient, as a matrix product over pixels.
//
// The first warpgroup produces stages of (grad_output tile, strips, tap weights, each pixel's strip
// row). Each of the other three takes one slab of the weight: it loads the input transposed, scales
// it and multiplies. The blocks that share a tile of grad_output take turns at summing its columns
// for the bias.
#include "cuda/dense/dense.h"
#include "cuda/dense/ring.cuh"
#include "cuda/dense/strip.cuh"
#include "cuda/taps/weigher.cuh"

namespace daconv {
namespace {

constexpr int kThreads = (1 + kStripTaps) * kWarpgroup;

// One tap and kGradInputs input channels.
struct Slab {
  int row, column, first_input;
  bool exists;
};

[[maybe_unused]] DACONV_DEVICE Slab slab_of(const WeightGradParams& p, int set, int index) {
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
    channels_ = p.outputs.channels(column_tile_, kColumns);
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
  static constexpr int kUnitSteps = kUnitBytes / kStepBytes;
  static constexpr int kPrefetchSteps = 3;
  static constexpr bool kTf32 = sizeof(T) == 4;
  static constexpr int kBytes = sizeof(T);
  static constexpr int kUnit = kUnitBytes / kBytes;  // pixels
  static constexpr int kStep = kStepBytes / kBytes;
  static constexpr int kRowChannels = kPanelRowBytes / kBytes;
  static constexpr int kParts = kGradInputs / kRowChannels;  // side by side, of one strip

  // A stage's parts.
  DACONV_DEVICE int grad_bytes() const { return p.step_pixels * kColumns * kBytes; }
  DACONV_DEVICE int panel_bytes() const { return p.step_pixels * kPanelRowBytes; }
  DACONV_DEVICE uint32_t strip(int index, int part = 0) const {
    return ring_.data() + grad_bytes() +
           (index * kParts + part) * p.strip.walk.rows * kPanelRowBytes;
  }
  DACONV_DEVICE uint32_t tap_weights(int slab) const {
    return strip(p.strips()) + slab * p.step_pixels * kBytes;
  }
  DACONV_DEVICE uint32_t strip_rows() const { return tap_weights(kStripTaps); }

  // To spare shared memory's bandwidth, a tap weight is stored as T and a strip row as a byte, each
  // in an order that lets a lane load all of its own at once.
  static DACONV_DEVICE int row_slot(int pixel) {
    constexpr int kLanes = kTf32 ? kQuad : kStep;  // that read different rows
    return pixel / kUnit * kUnit + pixel % kLanes * (kUnit / kLanes) + pixel % kUnit / kLanes;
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
                      channels_.first_target + panel * kPanelColumns, step * p.step_pixels,
                      ring_.full());
      }
    } else {
      constexpr int kRowLanes = kPanelRowBytes / kVectorBytes;
      constexpr int kPassRows = kWarpgroup / kRowLanes;
      const Pixels& grad = p.grad_output.pixels;
      const int channel = channels_.first_target + threadIdx.x % kRowLanes * kPerVector<T>;
      const int pixel = step * p.step_pixels + threadIdx.x / kRowLanes;
      const char* from = pixel_at(grad, pixel) + channel * kBytes;
      const uint32_t to = ring_.data() + swizzle<kPanelRowBytes>(threadIdx.x * kVectorBytes);
#pragma unroll 4
      for (int row = 0; row < p.step_pixels; row += kPassRows) {
#pragma unroll
        for (int column = 0; column < kColumns; column += kPanelColumns) {
          ptx::copy_vector(
              to + column / kPanelColumns * panel_bytes() + row * kPanelRowBytes,
              from + column * kBytes,
              pixel + row < p.sweep.pixels() && channel + column < channels_.target_end);
        }
        from = ptx::advanced(from, kPassRows, grad.pitch);
      }
    }
  }

  DACONV_DEVICE void produce() {
    const Sweep& sweep = p.sweep;
    const Slab slabs[kStripTaps] = {slab_of(p, set_, 0), slab_of(p, set_, 1), slab_of(p, set_, 2)};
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
    load_weights(split_);
#pragma unroll 1
    for (int step = split_; step < p.steps; step += p.splits) {
      const Span span(sweep, step * p.step_pixels, p.step_pixels);
      ring_.wait_until_empty();
      if (Engine::fetches()) {
        copy_grad_output(step);
#pragma unroll
        for (int i = 0; i < kStripTaps; ++i) {
          if (i == p.strips() || !slabs[i].exists) break;
          const StripLoader<Engine, T, kPanelRowBytes, kMostUnits * kUnit> loader(
              sweep, p.strip, phases, span, slabs[i].row, slabs[i].column);
          const int first = channels_.first_source + slabs[i].first_input;
#pragma unroll
          for (int part = 0; part < kParts; ++part) {
            loader.copy(strip(i, part), p.input, first + part * kRowChannels, ring_.full());
          }
        }
      }
      if (threadIdx.x < p.step_pixels) {
#pragma unroll
        for (int i = 0; i < kStripTaps; ++i) {
          ptx::store<kBytes>(tap_weights(i) + depth_in_vector_order<T>(threadIdx.x) * kBytes,
                             factor_word<T>(weigher.weight(own, values[i]), 0));
        }
        ptx::store<1>(strip_rows() + row_slot(threadIdx.x), span.row(sweep, p.strip, threadIdx.x));
      }
      Engine::end_stage(ring_.full());
      load_weights(step + p.splits);
      ring_.advance();
    }
    ptx::wait_for_copies();
  }

  // Where a consumer lane reads, from the start of a stage.
  struct Reader {
    uint32_t strip, shift, rows, weights;
  };

  DACONV_DEVICE Reader reader_of(int slab) const {
    const bool shared = p.strip.taps > 1;
    const int lane = lane_index();
    const int channel = kTf32 ? own_input(0) : warp_index() % 4 * kSlabPixels + lane / 8 % 2 * 8;
    const int shift = shared ? slab * p.sweep.x.step * kPanelRowBytes : 0;
    const auto kept = [&](uint32_t value) { return __shfl_sync(kAllLanes, value, lane); };
    return {once(strip(shared ? 0 : slab, kTf32 ? warp_index() % 4 / 2 : 0) - ring_.data()),
            kept(shift + channel % kRowChannels * kBytes),
            kept(strip_rows() - ring_.data() +
                 row_slot(kTf32 ? quad_lane() : lane % 8 + lane / 16 * 8)),
            kept(tap_weights(slab) - ring_.data() + quad_lane() * kVectorBytes)};
  }

  // One unit, in two halves: each is loaded while the tensor cores work on the other. The rows of
  // the product are the warp's 16 input channels.
  DACONV_DEVICE void add_unit(float (&sums)[1][kColumns / 2], const Reader& reader, int pixel,
                              uint32_t grad) {
    constexpr int kHalfSteps = kUnitSteps / 2;
    const uint32_t stage = ring_.data();
    uint32_t rows[2] = {};
    if (kTf32) ptx::load_pair(rows, stage + reader.rows + pixel);
    if (!kTf32) rows[0] = ptx::load_word(stage + reader.rows + pixel);
    const auto address = [&](int index) {
      const uint32_t row = __byte_perm(rows[index / 4], 0, 0x4440 + index % 4);
      return stage + reader.strip + swizzle<kPanelRowBytes>(row * kPanelRowBytes + reader.shift);
    };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Fragment input[1][kHalfSteps];
      uint32_t factors[2 * kHalfSteps];
      ptx::load_vector(factors,
                       stage + reader.weights + pixel * kBytes + half * kQuad * kVectorBytes);
      Engine::wait_for_all_but_last();
#pragma unroll
      for (int i = 0; i < kHalfSteps; ++i) {
        const int step = half * kHalfSteps + i;
        if constexpr (kTf32) {
          ptx::load_pair(input[0][i], address(2 * step));
          ptx::load_pair(input[0][i] + 2, address(2 * step + 1));
        } else {
          ptx::load_transposed_matrices(input[0][i], address(step));
        }
      }
      if (half == 1) ring_.release_held();
#pragma unroll
      for (int i = 0; i < 4 * kHalfSteps; ++i) {
        input[0][i / 4][i % 4] = scaled<T>(input[0][i / 4][i % 4], factors[i / 2]);
      }
      Engine::template multiply<T, !kTf32>(sums, input, grad, half * kHalfSteps,
                                           kTf32 ? kVectorBytes : panel_bytes());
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
    const bool multiplies = once(int{slab_of(p, set_, index).exists}) != 0;
    const int bias_column = warp * kSlabPixels;
    const bool sums_bias = p.bias_slices && bias_column < kColumns;
    float sums[1][kColumns / 2] = {};
    float bias_shares[2] = {};
    const Reader reader = reader_of(index);
    int until_turn = set_;

    Engine::settle(sums);
#pragma unroll 1
    for (int step = split_; step < p.steps; step += p.splits) {
      ring_.wait_until_full();
      if (until_turn-- == 0) {
        until_turn = p.by_sets.divisor() - 1;
#pragma unroll 1
        for (int unit = 0; sums_bias && unit * kUnit < p.step_pixels; ++unit) {
          add_columns(bias_shares, ring_.data() + unit * kUnitStride, bias_column);
        }
      }
      if (multiplies) {
        add_unit(sums, reader, 0, ring_.data());
        if (p.step_pixels > kUnit) add_unit(sums, reader, kUnit, ring_.data() + kUnitStride);
      }
      ring_.hold();
      if (!multiplies || Engine::kFamily == Family::kSm80) ring_.release_held();
    }
    Engine::settle(sums);
    if (multiplies) store_weights(sums[0], slab_of(p, set_, index));
    if (sums_bias) store_bias(bias_shares, bias_column);
  }

  DACONV_DEVICE void store_weights(const float (&sums)[kColumns / 2], const Slab& slab) const {
    const int inputs = p.outputs.bundles.sources;
    const int64_t per_output = int64_t{p.sweep.taps} * inputs;
    const int input = slab.first_input + own_input(0);
    const int output = channels_.first_target + 2 * quad_lane();
    float* to = p.weight_slices +
                (int64_t{split_} * p.outputs.target_channels + output) * per_output +
                int64_t{slab.row * p.sweep.kernel_width + slab.column} * inputs + input;
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) {
      const int row = i / 2 % 2 * (kTf32 ? 1 : 8);
      if (input + row < inputs && i / 4 * 8 + i % 2 < channels_.target_end - output) {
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
      const int output = channels_.first_target + column + quad_index() + 8 * row;
      if (quad_lane() == 0 && output < channels_.target_end) {
        p.bias_slices[slice * p.outputs.target_channels + output] = sum;
      }
    }
  }

  const WeightGradParams& p;
  Ring ring_;
  int split_, set_, column_tile_;
  ColumnTiles::Channels channels_;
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
