// Copying boxes (see band_plan.h) with a whole block, and reading fragments from them.
#pragma once

#include "cuda/band/band_plan.h"
#include "cuda/mma/fragments.cuh"
#include "cuda/ptx/copy.cuh"

namespace daconv {

// Where in its tensor a box starts. `channel` counts from the group's first.
struct Corner {
  int sample, group, channel, y, x;
};

// The block's dynamic shared memory.
DACONV_DEVICE uint32_t box_memory() {
  extern __shared__ __align__(kVectorBytes) char box_bytes[];
  return ptx::shared_address(box_bytes);
}

// A thread takes one piece in each of this many layers at a time.
constexpr int kBoxLayers = 8;

// Calls move(shared address, global address, the layers inside the tensor, layers left) for each
// such stack.
template <typename Move>
DACONV_DEVICE void for_each_stack(const Box& box, const Corner& at, const Move& move) {
  const int outer = box.planar ? at.channel : at.y;
  const int middle = box.planar ? at.y : at.x;
  const int inner = box.planar ? at.x : at.channel;
  char* const first = box.data + at.sample * box.sample_stride + at.group * box.group_stride;
  const int stacks = box.pieces * ceil_div(box.outer.size, kBoxLayers);
#pragma unroll 1
  for (int stack = threadIdx.x; stack < stacks; stack += blockDim.x) {
    int layer = stack;
    const int along = box.by_inner_pieces.peel(layer) * box.piece;
    const int line = box.by_middle.peel(layer);
    layer *= kBoxLayers;
    const bool inside = Interval{0, box.middle.limit}.holds(middle + line) &
                        Interval{0, box.inner.limit}.holds(inner + along);
    const Interval layers{-(outer + layer), inside ? box.outer.limit : 0};
    move(box_memory() + box.first_byte + layer * box.outer.pitch + line * box.middle.pitch +
             along * box.inner.pitch,
         first + (outer + layer) * box.outer.stride + (middle + line) * box.middle.stride +
             (inner + along) * box.inner.stride,
         layers, box.outer.size - layer);
  }
}

template <int kBytes>
DACONV_DEVICE void load_pieces(const Box& box, const Corner& at) {
  for_each_stack(box, at, [&](uint32_t to, const char* from, const Interval& inside, int count) {
    [[maybe_unused]] uint32_t halves[kBoxLayers];
#pragma unroll
    for (int i = 0; i < kBoxLayers; ++i, from += box.outer.stride) {
      if constexpr (kBytes == 2) {
        halves[i] = ptx::load_bits_if(inside.holds(i) & (i < count),
                                      reinterpret_cast<const uint16_t*>(from));
      } else if constexpr (kBytes == kVectorBytes) {
        if (i < count) ptx::copy_vector(to + i * box.outer.pitch, from, inside.holds(i));
      } else {
        if (i < count) ptx::copy_words<kBytes>(to + i * box.outer.pitch, from, inside.holds(i));
      }
    }
    if constexpr (kBytes == 2) {
#pragma unroll
      for (int i = 0; i < kBoxLayers; ++i) {
        if (i < count) ptx::store<2>(to + i * box.outer.pitch, halves[i]);
      }
    }
  });
}

template <int kBytes>
DACONV_DEVICE void store_pieces(const Box& box, const Corner& at) {
  for_each_stack(box, at, [&](uint32_t from, char* to, const Interval& inside, int count) {
#pragma unroll
    for (int i = 0; i < kBoxLayers; ++i, from += box.outer.pitch, to += box.outer.stride) {
      if (!inside.holds(i) | (i >= count)) continue;
      Vector<uint32_t, ceil_div(kBytes, 4)> words{};
      if constexpr (kBytes == 16) ptx::load_vector(words.at, from);
      if constexpr (kBytes == 8) ptx::load_pair(words.at, from);
      if constexpr (kBytes <= 4) words.at[0] = ptx::load_word<kBytes>(from);
      if constexpr (kBytes == 2) {
        *reinterpret_cast<uint16_t*>(to) = static_cast<uint16_t>(words.at[0]);
      } else {
        *reinterpret_cast<decltype(words)*>(to) = words;
      }
    }
  });
}

// Starts the copy. Whatever lies outside the tensor or the group becomes zero.
DACONV_DEVICE void load_box(const Box& box, const Corner& at) {
  const int bytes = box.piece * box.inner.pitch;
  if (bytes == 16) return load_pieces<16>(box, at);
  if (bytes == 8) return load_pieces<8>(box, at);
  if (bytes == 4) return load_pieces<4>(box, at);
  load_pieces<2>(box, at);
}

DACONV_DEVICE void store_box(const Box& box, const Corner& at) {
  const int bytes = box.piece * box.inner.pitch;
  if (bytes == 16) return store_pieces<16>(box, at);
  if (bytes == 8) return store_pieces<8>(box, at);
  if (bytes == 4) return store_pieces<4>(box, at);
  store_pieces<2>(box, at);
}

DACONV_DEVICE uint32_t box_address(const Box& box, int channel, int row, int column) {
  return box_memory() + box.first_byte + channel * box.channel_pitch + row * box.row_pitch +
         column * box.column_pitch;
}

// The lane's address for ldmatrix, whose matrix is 8 channels by 8 columns from this place on.
DACONV_DEVICE uint32_t matrix_address(const Box& box, int channel, int row, int column) {
  const int line = lane_index() % 8;
  return box_address(box, channel + (box.planar ? line : 0), row, column + (box.planar ? 0 : line));
}

// The matrices' rows are channels under kChannelRows, and otherwise columns.
template <bool kChannelRows>
DACONV_DEVICE void load_box_matrices(Fragment& to, bool planar, uint32_t address) {
  if (planar == kChannelRows) {
    ptx::load_matrices(to, address);
  } else {
    ptx::load_transposed_matrices(to, address);
  }
}

// A block's tile, and a warp's part of it.
struct BandTile {
  int split;
  Corner targets, sources;
  int row, column;  // the warp's first, within the tile
  int start;        // of its band, within the source box

  DACONV_DEVICE BandTile(const BandPlan& p, int warp_rows) {
    int sample = blockIdx.x;
    split = p.by_splits.peel(sample);
    const int group = p.by_groups.peel(sample);
    const int x = p.x.by_tiles.peel(sample) * p.x.tile;
    const int y = p.y.by_tiles.peel(sample) * p.y.tile;
    targets = {sample, group, 0, y, x};
    sources = {sample, group, 0, p.y.origin(y), p.x.origin(x)};
    row = uniform_warp_index();
    column = p.by_warp_columns.peel(row) * kBandColumns;
    row *= warp_rows;
    start = p.band_start(sources.x, x + column);
  }
};

DACONV_DEVICE Corner from_channel(Corner corner, int channel) {
  corner.channel = channel;
  return corner;
}

// Calls `run` with a value of the input's type and one of the table's.
template <typename Function>
void with_band_types(const ConvShape& shape, const Function& run) {
  if (!shape.narrow_table) return run(BFloat16{}, float{});
  if (shape.dtype == DType::kBFloat16) return run(BFloat16{}, BFloat16{});
  run(Half{}, Half{});
}

}  // namespace daconv
