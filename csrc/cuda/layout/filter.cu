#include <algorithm>
#include <numeric>

#include "cuda/layout/filter.h"
#include "cuda/mma/engines.cuh"

namespace daconv {
namespace {

struct Packing {
  Filter filter;
  FilterLayout layout;
  View weight;
  const void* bias;
  bool backward;
  bool taps_first;  // whether the weight's taps are adjacent in memory
  int taps, source_channels, group_inputs;
  Divider by_tile_blocks, by_tile_vectors, by_chunks, by_tile_taps, by_width, by_group_outputs;
};

// As column_in_vector_order, for sums that meet a fragment from ldmatrix.
template <typename T>
DACONV_DEVICE int column_in_fragment_order(int index) {
  return sizeof(T) == 2 ? index : index / 8 * 8 + index % 8 / 2 + index % 2 * kQuad;
}

// Null where there is no such weight. `source` and `target` count from the tile's first channels.
template <typename T, bool kFolded>
DACONV_DEVICE const T* weight_at(const Packing& p, const Filter::Channels& channels, int tap,
                                 int source, int target) {
  if (kFolded) {
    const int place = source / kStemChannels;  // (chunk, lane of the quad, the lane's tap)
    tap = (place / kLaneTaps<T> / kQuad * kLaneTaps<T> + place % kLaneTaps<T>)*kQuad +
          place / kLaneTaps<T> % kQuad;
    source %= kStemChannels;
  }
  source += channels.first_source;
  target += channels.first_target;
  const int output = p.backward ? source : target;
  const int input =
      (p.backward ? target : source) - p.by_group_outputs.quotient(output) * p.group_inputs;
  const bool exists = source < p.source_channels && target < channels.target_end && input >= 0 &&
                      input < p.group_inputs && tap < p.taps;
  const int column = p.by_width.peel(tap);
  return exists ? p.weight.at<T>(output, input, tap, column) : nullptr;
}

struct Counters {
  unsigned* first;
  int count;
};

DACONV_DEVICE void clear_counters(const Counters& counters) {
  for (auto i = global_index(); i < counters.count; i += int64_t{gridDim.x} * blockDim.x) {
    counters.first[i] = 0;
  }
}

__global__ __launch_bounds__(kBlock) void clear_counters_kernel(const Counters p) {
  await_earlier_kernels();
  clear_counters(p);
}

// One thread for each vector of the result.
template <typename T, bool kFolded, FilterUse kUse>
__global__ __launch_bounds__(kBlock) void pack_filter_kernel(const Packing p) {
  constexpr int kSize = kPerVector<T>;
  const FilterLayout& layout = p.layout;
  int column_tile = blockIdx.x;
  int rest = p.by_tile_blocks.peel(column_tile) * blockDim.x + threadIdx.x;
  const int fastest = (p.taps_first ? p.by_tile_taps : p.by_tile_vectors).peel(rest);
  const int tap = p.taps_first ? fastest : rest;
  const int vector = p.taps_first ? rest : fastest;
  const int chunk = p.by_chunks.peel(column_tile);
  const Filter::Channels channels = p.filter.channels(column_tile, layout.columns);

  const int row_vectors = layout.row_bytes / kVectorBytes;  // a power of two, as is chunk_size
  const int chunk_size = row_vectors * kSize;
  const int row = vector >> (__ffs(row_vectors) - 1);
  const int first_inner = (vector & (row_vectors - 1)) * kSize;
  const int panel_row = row & (chunk_size - 1);
  const T* from[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    const int inner = first_inner + i;
    int source = kFolded ? inner_in_vector_order<T>(inner) : inner;
    int target = column_in_vector_order<T>(row);
    if (kUse == FilterUse::kTapGrad) {
      source =
          kFolded ? column_in_vector_order<T>(panel_row) : column_in_fragment_order<T>(panel_row);
      target = inner_in_vector_order<T>(row - panel_row + inner);
    }
    from[i] = weight_at<T, kFolded>(p, channels, tap, chunk * chunk_size + source, target);
  }
#pragma unroll
  for (const T*& address : from) asm volatile("" : "+l"(address));  // worked out before the wait

  await_earlier_kernels();
  clear_counters({p.filter.counters, layout.counters});
  Vector<T> values;
#pragma unroll
  for (int i = 0; i < kSize; ++i) values.at[i] = ptx::load_if<T>(from[i] != nullptr, from[i]);
  auto words = bits_as<Words>(values);
#pragma unroll
  for (uint32_t& word : words.at) word = rounded<T>(word);
  const int64_t tile =
      (int64_t{column_tile} * p.by_tile_taps.divisor() + tap) * p.filter.chunks + chunk;
  const char* to = p.filter.tiles + tile * layout.columns * layout.row_bytes;
  *reinterpret_cast<Words*>(const_cast<char*>(to) +
                            swizzle(vector * kVectorBytes, layout.row_bytes)) = words;

  if (tap > 0 || chunk > 0 || vector >= layout.columns) return;
  const int channel = channels.first_target + vector;
  const bool biased = p.bias && channel < channels.target_end;
  static_cast<T*>(const_cast<void*>(p.filter.bias))[column_tile * layout.columns + vector] =
      ptx::load_if<T>(biased, static_cast<const T*>(p.bias) + channel);
}

template <typename T, bool kFolded>
auto kernel_for(FilterUse use) {
  return kernel_if(use == FilterUse::kTapGrad, pack_filter_kernel<T, kFolded, FilterUse::kTapGrad>,
                   pack_filter_kernel<T, kFolded, FilterUse::kConvolve>);
}

}  // namespace

Bundles bundle_groups(int groups, int group_sources, int group_targets, DType dtype) {
  constexpr int kFullWidth = 64;
  // Every bundle has to start on a whole vector, on both sides.
  const int size = vector_size(dtype);
  const int unit = size / std::gcd(size, std::gcd(group_sources, group_targets));
  const int fitting = kFullWidth / std::max(group_sources, group_targets) / unit * unit;
  const int merged = std::min(groups, std::max(unit, fitting));
  return {merged, ceil_div(groups, merged), merged * group_sources, merged * group_targets};
}

PackedFilter::PackedFilter(const Gpu& gpu, const Pass& pass, const FilterLayout& layout)
    : filter_{{layout.bundles, pass.target_channels, layout.columns}} {
  const ConvShape& shape = pass.shape;
  const int taps = shape.geometry.taps();
  const int tile_taps = layout.folded ? 1 : taps;
  const int sources = layout.folded ? taps * kStemChannels : layout.bundles.sources;
  filter_.chunks = ceil_div(sources * element_bytes(shape.dtype), layout.row_bytes);
  const int64_t counter_bytes = int64_t{sizeof(unsigned)} * layout.counters;
  if (layout.in_place) {
    filter_.bias = pass.bias;
    filter_.bias_size = pass.bias ? pass.target_channels : 0;
    if (layout.counters == 0) return;
    memory_ = Scratch(gpu, counter_bytes);
    filter_.counters = memory_.as<unsigned>();
    launch(gpu, clear_counters_kernel, {1, kBlock}, Counters{filter_.counters, layout.counters});
    return;
  }

  const int tile_bytes = layout.columns * layout.row_bytes;
  const int columns = filter_.column_tiles() * layout.columns;
  const int64_t tiles = int64_t{filter_.column_tiles()} * tile_taps * filter_.chunks;
  const int64_t bias_bytes = int64_t{element_bytes(shape.dtype)} * columns;
  memory_ = Scratch(gpu, tiles * tile_bytes + bias_bytes + counter_bytes);
  char* const bias = memory_.as<char>() + tiles * tile_bytes;
  filter_.tiles = memory_.as<char>();
  filter_.bias = bias;
  filter_.bias_size = pass.bias ? columns : 0;
  filter_.counters = reinterpret_cast<unsigned*>(bias + bias_bytes);

  const int threads = std::min(kBlock, tile_bytes / kVectorBytes);
  const int tile_blocks = tile_bytes / kVectorBytes / threads;
  const Packing params{filter_,
                       layout,
                       pass.weight,
                       pass.bias,
                       pass.sweeps.front().backward,
                       pass.weight.c != 1,
                       taps,
                       pass.source_channels,
                       shape.group_inputs(),
                       Divider(tile_blocks * tile_taps),
                       Divider(tile_bytes / kVectorBytes),
                       Divider(filter_.chunks),
                       Divider(tile_taps),
                       Divider(shape.geometry.x.kernel),
                       Divider(shape.group_outputs())};
  with_tensor_core_type(shape.dtype, [&](auto type) {
    using T = decltype(type);
    const auto kernel =
        layout.folded ? kernel_for<T, true>(layout.use) : kernel_for<T, false>(layout.use);
    launch(gpu, kernel, {tiles * tile_blocks, dim3(threads)}, params);
  });
}

}  // namespace daconv
