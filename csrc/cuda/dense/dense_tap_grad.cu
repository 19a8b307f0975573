// The tap gradient. Consumers hold a tile of grad_output in registers, multiply it by each filter
// tile, and take the dot product of the result with the input in the strip.
#include "cuda/dense/dense.h"
#include "cuda/dense/pipeline.cuh"

namespace daconv {
namespace {

template <typename T, int kCount, int kSteps>
DACONV_DEVICE void add_dot_products(float (&shares)[2], const float (&sums)[kCount],
                                    const Fragment (&input)[kSteps]) {
#pragma unroll
  for (int word = 0; word < 4 * kSteps; ++word) {
    const int row = word % 2;
#pragma unroll
    for (int i = 0; i < kPerWord<T>; ++i) {
      const int column = word / 2 * kPerWord<T> + i;  // among the lane's own
      shares[row] +=
          sums[column / 2 * 4 + 2 * row + column % 2] * unpack<T>(&input[word / 4][word % 4], i);
    }
  }
}

// The quad's sum for the lane's pixel number `quad_lane() % 2`.
[[maybe_unused]] DACONV_DEVICE float sum_over_quad(const float (&shares)[2]) {
  const bool odd = quad_lane() % 2 == 1;
  const float pair =
      (odd ? shares[1] : shares[0]) + __shfl_xor_sync(kAllLanes, odd ? shares[0] : shares[1], 1);
  return sum_over_lanes(pair, 2, kQuad);
}

template <typename Engine, typename T, int kSlabs, int kColumns>
__global__ __launch_bounds__(kPipelineThreads,
                             1) void dense_tap_grad_kernel(const __grid_constant__ ConvParams p) {
  if constexpr (Engine::kCompiled) {
    using Line = Pipeline<Engine, T, kSlabs, kColumns, FilterUse::kTapGrad>;
    Line line(p);
    line.run([&](const typename Line::Work& work) {
      const Filter::Channels channels = p.filter.channels(work.column_tile, kColumns);
      const int first_pixel = work.first_pixel + Line::warp_offset();
      Fragment grad[kSlabs][kColumns * sizeof(T) / kStepBytes];
      int offsets[kSlabs];
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        offsets[slab] = line.own_offset(work, slab);
        load_slab<T>(grad[slab], p.grad_output, first_pixel + slab * kSlabPixels, p.sweep.pixels(),
                     channels.first_target, channels.target_end);
      }
      // Each pair of the quad's lanes writes one slab.
      static_assert(kSlabs <= 2);
      const int own_slab = quad_lane() / 2;
      const Position at =
          p.sweep.locate(first_pixel + own_slab * kSlabPixels + own_pixel(quad_lane() % 2));
      const bool writes = own_slab < kSlabs && at.sample < p.sweep.batch;
      float* const to = p.grad_taps + work.column_tile * p.slice_size +
                        p.sweep.table_offset(at.sample, 0, at.y, at.x);

      float sums[kSlabs][Line::kChunk / 2] = {};
      Engine::settle(sums);
      line.for_each_tap_group(work, [&](int row, int column, int taps) {
        float shares[kStripTaps][kSlabs][2] = {};
#pragma unroll 1
        for (int chunk = 0; chunk < p.filter.chunks; ++chunk) {
          line.strips.wait_until_full();
#pragma unroll
          for (int tap = 0; tap < kStripTaps; ++tap) {
            if (tap >= taps) break;
            Fragment input[kSlabs][Line::kSteps];
#pragma unroll
            for (int slab = 0; slab < kSlabs; ++slab) {
              Line::load_fragments(input[slab],
                                   line.strips.data() + line.at_tap(offsets[slab], tap));
            }
            line.filters.wait_until_full();
            Engine::template multiply<T, false, false>(sums, grad, line.filters.data());
            Engine::settle(sums);
            line.filters.release();
#pragma unroll
            for (int slab = 0; slab < kSlabs; ++slab) {
              add_dot_products<T>(shares[tap][slab], sums[slab], input[slab]);
            }
          }
          line.strips.release();
        }
#pragma unroll
        for (int tap = 0; tap < kStripTaps; ++tap) {
          if (tap >= taps) break;
          float sum = 0;
#pragma unroll
          for (int slab = 0; slab < kSlabs; ++slab) {
            const float of_slab = sum_over_quad(shares[tap][slab]);
            if (slab == own_slab) sum = of_slab;
          }
          if (writes)
            to[int64_t{row * p.sweep.kernel_width + column + tap} * p.sweep.table_area()] = sum;
        }
      });
    });
  }
}

template <typename T>
void launch_as(const Gpu& gpu, int tile, const ConvParams& params) {
  const auto run = [&](auto index) {
    static constexpr Tile kTile = kTiles[decltype(index)::value];
    if constexpr (kTile.for_tap_grad) {
      launch(gpu, dense_tap_grad_kernel<EngineOf<kTile.family>, T, kTile.slabs, kTile.columns>,
             conv_grid(gpu, kTile, params), params);
    }
  };
  with_tile(tile, run, std::make_index_sequence<kTiles.size()>{});
}

}  // namespace

void launch_tap_grad(const Gpu& gpu, DType dtype, int tile, const ConvParams& params) {
  with_tensor_core_type(dtype, [&](auto type) { launch_as<decltype(type)>(gpu, tile, params); });
}

}  // namespace daconv
