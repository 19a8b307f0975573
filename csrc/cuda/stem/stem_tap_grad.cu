// Multiplies a row of grad_output by the filter, and takes each tap's dot product with the input.
#include "cuda/kernels.h"
#include "cuda/reduce/reduce.h"
#include "cuda/stem/patch.cuh"

namespace daconv {
namespace {

struct StemTapGrad {
  Stem stem;
  Filter filter;
  Pixels grad_output;
  float* slices;  // one for each column tile
  int64_t slice_size;
  uint32_t zero = 0;
};

// Writes the lane's two pixels of a slab. `to` is the slab's first, and `count` of its pixels
// exist.
[[maybe_unused]] DACONV_DEVICE void store_dots(float* to, const float (&dots)[2], int count,
                                               bool in_pairs) {
  if (in_pairs) {
    if (2 * quad_index() < count) store_pixel_pair(to + 2 * quad_index(), dots);
    return;
  }
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    if (own_pixel(row) < count) to[own_pixel(row)] = dots[row];
  }
}

template <typename T>
__global__ __launch_bounds__(kStemThreads, kStemResidents) void stem_tap_grad_kernel(
    const __grid_constant__ StemTapGrad p) {
  if constexpr (kCompilingSm80) {
    await_earlier_kernels();
    const Sweep& sweep = p.stem.sweep;
    const StemBlock block(p.stem, p.filter);
    const Patch<T, false> patch(p.stem);
    const int row = uniform_warp_index();
    const int width = sweep.x.positions;
    Fragment grad[kStemSlabs][kStemColumns * sizeof(T) / kStepBytes];
    const auto load_grads = [&](const Position& tile) {
      const int line = (tile.sample * sweep.y.positions + tile.y + row) * width;
      const int end = row < p.stem.rows_of(tile) ? line + width : 0;
#pragma unroll
      for (int slab = 0; slab < kStemSlabs; ++slab) {
        load_slab<T>(grad[slab], p.grad_output, end > 0 ? line + tile.x + slab * kSlabPixels : 0,
                     end, block.column_tile * kStemColumns, p.filter.target_channels);
      }
    };
    patch.for_each_tile(block.first_tile, block.tile_step, load_grads, [&](const Position& tile) {
      if (row >= p.stem.rows_of(tile)) return;
      // Or the compiler would gather each fragment from the loaded vectors anew for every product.
#pragma unroll
      for (int i = 0; i < sizeof(grad) / sizeof(uint32_t); ++i) {
        uint32_t& word = grad[i / 4 % kStemSlabs][i / 4 / kStemSlabs][i % 4];
        word |= p.zero;
      }
      float* const first = p.slices + block.column_tile * p.slice_size +
                           sweep.table_offset(tile.sample, 0, tile.y + row, tile.x);
#pragma unroll 1
      for (int chunk = 0; chunk < p.filter.chunks; ++chunk) {
        float sums[kStemSlabs][2 * kPerVector<T>] = {};
        Sm80::multiply<T>(sums, grad, block.filter_memory + chunk * kStemChunkBytes);
#pragma unroll
        for (int i = 0; i < kLaneTaps<T> * kStemSlabs; ++i) {
          const int index = i / kStemSlabs;
          const int slab = i % kStemSlabs;
          const int tap = (chunk * kLaneTaps<T> + index) * kQuad + quad_lane();
          const uint32_t offset = patch.tap_offset(tap);
          float dots[2] = {};
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            const auto words =
                patch.pixel(patch.slot(patch.window(row, own_column(2 * slab + half)), offset));
#pragma unroll
            for (int c = 0; c < kStemChannels; ++c) {
              dots[half] += sums[slab][sum_index<T>(0, index * kStemChannels + c, half)] *
                            unpack<T>(words.at, c);
            }
          }
          store_dots(first + int64_t{tap} * sweep.table_area() + slab * kSlabPixels, dots,
                     tap < sweep.taps ? width - tile.x - slab * kSlabPixels : 0, width % 2 == 0);
        }
      }
    });
  }
}

}  // namespace

void stem_tap_grad(const Gpu& gpu, const ConvGradArgs& args, const Pixels& grad_output) {
  const Pass pass = forward_pass_of(args);
  const PackedFilter packed(gpu, pass, stem_layout(FilterUse::kTapGrad, args.shape));
  const TapGradSlices slices(gpu, args, packed.filter().column_tiles());
  const StemTapGrad params{Stem(pass, stem_tiling_with_filter(pass.shape)), packed.filter(),
                           grad_output, slices.data(), slices.size()};
  with_tensor_core_type(args.shape.dtype, [&](auto type) {
    launch(gpu, stem_tap_grad_kernel<decltype(type)>,
           params.stem.grid(gpu, params.filter.column_tiles()), params);
  });
  slices.sum(gpu);
}

}  // namespace daconv
