// Each warp takes 64 output channels, 8 taps and a share of each tile. The lanes of quad g load tap
// g. One more tap, whose input is 1, gives the bias gradient.
#include "cuda/kernels.h"
#include "cuda/reduce/reduce.h"
#include "cuda/stem/grad_tile.cuh"
#include "cuda/stem/patch.cuh"

namespace daconv {
namespace {

constexpr int kWarpTaps = 8;

struct StemWeightGrad {
  Stem stem;
  StemGrads grads;
  int splits, shares;
  Divider by_block_sets, by_set_groups, by_column_tiles;
  float* slices;  // (split, output, tap and one more, kStemChannels)
};

using Sums = float[kStemColumns / kSlabPixels][kStemChannels][4];

// Element `index` of two pixels' words, in one word. TF32 has room for the first only.
template <typename T>
DACONV_DEVICE uint32_t interleave(const uint32_t* first, const uint32_t* second, int index) {
  if constexpr (sizeof(T) == 2) {
    return __byte_perm(first[index / 2], second[index / 2], index % 2 == 0 ? 0x5410 : 0x7632);
  } else {
    return first[index];
  }
}

// One product's pixels, from `row` and `column` of the tile on.
template <typename T, typename Input, typename Grads>
DACONV_DEVICE void add_pixels(Sums& sums, const Stem& stem, const Input& patch, const Grads& grads,
                              const Position& tile, int row, int column, int tap, uint32_t offset) {
  typename Input::Pixel inputs[Grads::kLanePixels];
  float weights[Grads::kLanePixels];
#pragma unroll
  for (int i = 0; i < Grads::kLanePixels; ++i) {
    const int own = column + Grads::lane_column(i);
    const Position at{tile.sample, tile.y + row, tile.x + own};
    const uint32_t window = patch.window(row, own);
    // Zero times a NaN that no window holds would spoil the sum.
    const uint32_t slot =
        at.x < stem.sweep.x.positions ? patch.slot(window, offset) : patch.nowhere();
    inputs[i] = patch.pixel(slot);
    weights[i] = patch.weight(patch.centre_depth(window), slot, at, tap);
  }
  Fragment fragments[Grads::kProducts];
  grads.load(fragments, row, column);
#pragma unroll
  for (int channel = 0; channel < kStemChannels; ++channel) {
    if (channel == kStemChannels - 1 && stem.channels < kStemChannels) break;
    uint32_t words[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int first = half * kPerWord<T>;
      const int last = first + kPerWord<T> - 1;
      words[half] = scaled<T>(interleave<T>(inputs[first].at, inputs[last].at, channel),
                              factor_word<T>(weights[first], weights[last]));
      if (channel == 0 && tap == stem.sweep.taps) words[half] = factor_word<T>(1, 1);
    }
#pragma unroll
    for (int i = 0; i < Grads::kProducts; ++i) {
      ptx::mma<T>(sums[i][channel], fragments[i], words[0], words[1]);
    }
  }
}

constexpr int kSumsBytes = sizeof(Sums) * kWarp;

// Adds the sums of the other shares to those of share 0, through shared memory. `place` numbers the
// block's sets of taps.
[[maybe_unused]] DACONV_DEVICE void join_shares(Sums& sums, int place, int share, int shares) {
  constexpr int kVectors = sizeof(Sums) / kVectorBytes;
  const uint32_t own = tile_memory() + place * kSumsBytes + lane_index() * kVectorBytes;
#pragma unroll 1
  for (int giver = 1; giver < shares; ++giver) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (share != giver) break;
      ptx::store_vector(own + i * kWarp * kVectorBytes,
                        bits_as<Words>(sums[i / kStemChannels][i % kStemChannels]).at);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (share != 0) break;
      uint32_t words[4];
      ptx::load_vector(words, own + i * kWarp * kVectorBytes);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        sums[i / kStemChannels][i % kStemChannels][j] += __uint_as_float(words[j]);
    }
  }
}

template <typename T, bool kFromDepth, bool kPlanes>
__global__ __launch_bounds__(kStemThreads, kStemResidents) void stem_weight_grad_kernel(
    const __grid_constant__ StemWeightGrad p) {
  if constexpr (kCompilingSm80) {
    using Grads = GradTile<T, kPlanes>;
    static constexpr unsigned kRowSteps = kStemWidth / Grads::kStepPixels;
    await_earlier_kernels();
    const Sweep& sweep = p.stem.sweep;
    int split = blockIdx.x;
    int share = uniform_warp_index();
    const int place = p.by_block_sets.peel(share);
    const int set = p.by_set_groups.peel(split) * p.by_block_sets.divisor() + place;
    const int first_tap = set * kWarpTaps;
    const int first_output = p.by_column_tiles.peel(split) * kStemColumns;
    const bool works = share < p.shares && first_tap <= sweep.taps;

    const Patch<T, kFromDepth> patch(p.stem);
    const Grads grads(p.stem, p.grads, first_output);
    const int tap = first_tap + quad_index();
    const uint32_t offset = patch.work_out_offset(tap);
    Sums sums = {};
    const auto copy = [&](const Position& tile) { grads.copy(tile); };
    patch.for_each_tile(split, p.splits, copy, [&](const Position& tile) {
      const unsigned steps = works ? p.stem.rows_of(tile) * kRowSteps : 0;
#pragma unroll 1
      for (unsigned step = share; step < steps; step += p.shares) {
        add_pixels<T>(sums, p.stem, patch, grads, tile, step / kRowSteps,
                      step % kRowSteps * Grads::kStepPixels, tap, offset);
      }
    });
    join_shares(sums, place, share, p.shares);
    if (!works || share > 0) return;

#pragma unroll
    for (int i = 0; i < 4 * Grads::kProducts; ++i) {
      const int output = first_output + Grads::lane_output(i / 2);
      const int own_tap = first_tap + 2 * quad_lane() + i % 2;
      if (output >= p.grads.channels || own_tap > sweep.taps) continue;
      float values[kStemChannels];
#pragma unroll
      for (int c = 0; c < kStemChannels; ++c) values[c] = sums[i / 4][c][i % 4];
      const int64_t entry =
          (int64_t{split} * p.grads.channels + output) * (sweep.taps + 1) + own_tap;
      store_vector(p.slices + entry * kStemChannels, values);
    }
  }
}

template <typename T, bool kFromDepth>
auto kernel_for(bool planes) {
  return kernel_if(planes, stem_weight_grad_kernel<T, kFromDepth, true>,
                   stem_weight_grad_kernel<T, kFromDepth, false>);
}

View view_of(const Pixels& pixels, const ConvShape& shape) {
  const Geometry& g = shape.geometry;
  const int64_t pitch = pixels.pitch / element_bytes(shape.dtype);
  return {const_cast<char*>(pixels.data), pitch * g.out_area(), 1, pitch * g.x.out, pitch};
}

}  // namespace

bool stem_reads_planes(const ConvGradArgs& args) {
  const View& view = args.grad_output;
  const Extent extent = output_extent(args.shape);
  // A row is to be read as a pixel's channels would be.
  return has_runs({view.data, view.n, view.x, view.c, view.y},
                  {extent.batch, extent.width, extent.channels, extent.height}, args.shape.dtype,
                  vector_size(args.shape.dtype));
}

void stem_weight_grad(const Gpu& gpu, const ConvGradArgs& args, const Pixels& grad_output) {
  const ConvShape& shape = args.shape;
  const Stem stem(forward_pass_of(args), stem_tiling_with_grads(shape));
  const int taps = shape.geometry.taps();
  const int tap_sets = ceil_div(taps + 1, kWarpTaps);
  const int set_groups = ceil_div(tap_sets, kStemWarps);
  const int block_sets = ceil_div(tap_sets, set_groups);
  const int shares = kStemWarps / block_sets;
  const int column_tiles = ceil_div(shape.out_channels, kStemColumns);
  const int splits = stem.splits(gpu, set_groups * column_tiles);
  const int per_output = (taps + 1) * kStemChannels;
  const int64_t size = int64_t{per_output} * shape.out_channels;
  const Scratch slices(gpu, splits * size * int64_t{sizeof(float)});
  const bool planes = grad_output.data == nullptr;
  const StemWeightGrad params{
      stem,
      {planes ? args.grad_output : view_of(grad_output, shape), shape.out_channels},
      splits,
      shares,
      Divider(block_sets),
      Divider(set_groups),
      Divider(column_tiles),
      slices.as<float>()};
  Grid grid = stem.grid(gpu, set_groups * column_tiles);
  if (shares > 1) grid.shared_bytes = std::max(grid.shared_bytes, block_sets * kSumsBytes);
  with_tensor_core_type(shape.dtype, [&](auto type) {
    using T = decltype(type);
    launch(
        gpu,
        args.taps.table ? kernel_for<T, kAlwaysFromDepth<T>>(planes) : kernel_for<T, true>(planes),
        grid, params);
  });
  sum_parameter_grads(gpu, args, {params.slices, splits, size, per_output, kStemChannels, 1},
                      {params.slices + taps * kStemChannels, splits, size, per_output, 0, 0});
}

}  // namespace daconv
