#include "cuda/kernels.h"
#include "cuda/stem/patch.cuh"

namespace daconv {
namespace {

struct StemForward {
  Stem stem;
  Filter filter;
  Target target;
};

// A quad's lanes take four adjacent taps, which fill one product in 16 bits and two in TF32.
template <typename T, bool kFromDepth>
__global__ __launch_bounds__(kStemThreads, kStemResidents) void stem_forward_kernel(
    const __grid_constant__ StemForward p) {
  if constexpr (kCompilingSm80) {
    using Input = Patch<T, kFromDepth>;
    await_earlier_kernels();
    const Sweep& sweep = p.stem.sweep;
    const StemBlock block(p.stem, p.filter);
    const Input patch(p.stem);
    const int first_channel = block.column_tile * kStemColumns;
    const int row = uniform_warp_index();
    patch.for_each_tile(block.first_tile, block.tile_step, [&](const Position& tile) {
      if (row >= p.stem.rows_of(tile)) return;
      const auto output = [&](int i) {
        return Position{tile.sample, tile.y + row, tile.x + own_column(i)};
      };
      float sums[kStemSlabs][kStemColumns / 2] = {};
      uint32_t windows[kStemLanePixels];
      float centres[kStemLanePixels];
#pragma unroll
      for (int i = 0; i < kStemLanePixels; ++i) {
        windows[i] = patch.window(row, own_column(i));
        centres[i] = patch.centre_depth(windows[i]);
      }
      uint32_t offset = patch.tap_offset(quad_lane());
#pragma unroll 1
      for (int quad = 0; quad * kQuad < sweep.taps; ++quad) {
        const int tap = quad * kQuad + quad_lane();
        Fragment fragments[kStemSlabs][Input::kWords / 2];
#pragma unroll
        for (int i = 0; i < kStemLanePixels; ++i) {
          const uint32_t slot = patch.slot(windows[i], offset);
          const typename Input::Pixel words = patch.pixel(slot);
          const float weight = patch.weight(centres[i], slot, output(i), tap);
#pragma unroll
          for (int word = 0; word < Input::kWords; ++word) {
            fragments[i / 2][word / 2][2 * (word % 2) + i % 2] =
                scaled<T>(words.at[word], factor_word<T>(weight, weight));
          }
        }
        offset = patch.tap_offset(tap + kQuad);
        Sm80::multiply<T>(sums, fragments,
                          block.filter_memory + quad / kLaneTaps<T> * kStemChunkBytes,
                          quad % kLaneTaps<T>);
      }

      add_bias<T>(sums, p.filter.bias, first_channel, p.filter.bias_size);
      const View& view = p.target.view;
      T* const first = view.at<T>(tile.sample, first_channel, tile.y + row, tile.x);
      const auto pixel_at = [&](int i) {
        return output(i).x < sweep.x.positions ? first + own_column(i) * static_cast<int>(view.x)
                                               : nullptr;
      };
#pragma unroll
      for (int slab = 0; slab < kStemSlabs; ++slab) {
        T* const rows[2] = {pixel_at(2 * slab), pixel_at(2 * slab + 1)};
        store_slab(sums[slab], p.target, rows, p.filter.target_channels - first_channel);
      }
    });
  }
}

}  // namespace

void stem_forward(const Gpu& gpu, const Pass& pass) {
  const PackedFilter packed(gpu, pass, stem_layout(FilterUse::kConvolve, pass.shape));
  const StemForward params{Stem(pass, stem_tiling_with_filter(pass.shape)), packed.filter(),
                           target_of(pass, pass.shape.geometry.x.out)};
  with_tensor_core_type(pass.shape.dtype, [&](auto type) {
    using T = decltype(type);
    launch(gpu,
           kernel_if(pass.taps.table != nullptr, stem_forward_kernel<T, kAlwaysFromDepth<T>>,
                     stem_forward_kernel<T, true>),
           params.stem.grid(gpu, params.filter.column_tiles()), params);
  });
}

}  // namespace daconv
