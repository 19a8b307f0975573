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

// A thread's pieces: the same place in every so many layers.
struct Stack {
  uint32_t shared;
  char* global;
  int shared_step, global_step;
  int layer, end, layer_step;
  Interval inside;  // the layers whose piece exists

  DACONV_DEVICE void advance() {
    shared += shared_step;
    global += global_step;
    layer += layer_step;
  }
};

template <typename Move>
DACONV_DEVICE void for_each_stack(const Box& box, const Corner& at, const Move& move) {
  const int outer = box.planar ? at.channel : at.y;
  const int middle = box.planar ? at.y : at.x;
  const int inner = box.planar ? at.x : at.channel;
  char* const corner = box.data + at.sample * box.sample_stride + at.group * box.group_stride +
                       int64_t{outer} * box.outer.stride + int64_t{middle} * box.middle.stride +
                       int64_t{inner} * box.inner.stride;
#pragma unroll 1
  for (int stack = threadIdx.x; stack < box.stacks; stack += blockDim.x) {
    int layer = stack;
    const int along = box.by_inner_pieces.peel(layer) * box.piece;
    const int line = box.by_middle.peel(layer);
    const bool inside = Interval{0, box.middle.limit}.holds(middle + line) &
                        Interval{0, box.inner.limit}.holds(inner + along);
    move(Stack{
        box_memory() + box.first_byte + layer * box.outer.pitch + line * box.middle.pitch +
            along * box.inner.pitch,
        corner + (layer * box.outer.stride + line * box.middle.stride + along * box.inner.stride),
        box.layer_step * box.outer.pitch,
        box.layer_step * box.outer.stride,
        outer + layer,
        outer + box.outer.size,
        box.layer_step,
        {0, inside ? box.outer.limit : 0}});
  }
}

// cp.async has no 16-bit form, so these go through registers, several at a time.
DACONV_DEVICE void load_halves(Stack stack) {
  constexpr int kInFlight = 8;
#pragma unroll 1
  while (stack.layer < stack.end) {
    Stack stored = stack;
    uint32_t halves[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, stack.advance()) {
      halves[i] = ptx::load_bits_if(stack.inside.holds(stack.layer) & (stack.layer < stack.end),
                                    reinterpret_cast<const uint16_t*>(stack.global));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, stored.advance()) {
      if (stored.layer < stored.end) ptx::store<2>(stored.shared, halves[i]);
    }
  }
}

template <int kBytes>
DACONV_DEVICE void load_pieces(Stack stack) {
  const auto copy = [&] {
    if constexpr (kBytes == kVectorBytes) {
      ptx::copy_vector(stack.shared, stack.global, stack.inside.holds(stack.layer));
    } else {
      ptx::copy_words<kBytes>(stack.shared, stack.global, stack.inside.holds(stack.layer));
    }
    stack.advance();
  };
  constexpr int kBatch = 8;
#pragma unroll 1
  while (stack.layer + (kBatch - 1) * stack.layer_step < stack.end) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) copy();
  }
#pragma unroll 1
  while (stack.layer < stack.end) copy();
}

// A box that is stored never starts before the tensor.
template <int kBytes>
DACONV_DEVICE void store_pieces(Stack stack) {
  using Piece = std::conditional_t<kBytes == 2, uint16_t, Vector<uint32_t, ceil_div(kBytes, 4)>>;
  const auto read = [](uint32_t from) {
    Piece piece;
    if constexpr (kBytes == 16) ptx::load_vector(piece.at, from);
    if constexpr (kBytes == 8) ptx::load_pair(piece.at, from);
    if constexpr (kBytes == 4) piece.at[0] = ptx::load_word(from);
    if constexpr (kBytes == 2) piece = static_cast<uint16_t>(ptx::load_word<2>(from));
    return piece;
  };
  const int end = min(stack.end, stack.inside.size);
#pragma unroll 1
  while (stack.layer + stack.layer_step < end) {
    const Piece pieces[] = {read(stack.shared), read(stack.shared + stack.shared_step)};
#pragma unroll
    for (int i = 0; i < 2; ++i, stack.advance())
      *reinterpret_cast<Piece*>(stack.global) = pieces[i];
  }
  if (stack.layer < end) *reinterpret_cast<Piece*>(stack.global) = read(stack.shared);
}

// Starts the copy. Whatever lies outside the tensor or the group becomes zero.
DACONV_DEVICE void load_box(const Box& box, const Corner& at) {
  const int bytes = box.piece * box.inner.pitch;
  for_each_stack(box, at, [&](const Stack& stack) {
    if (bytes == 16) return load_pieces<16>(stack);
    if (bytes == 8) return load_pieces<8>(stack);
    if (bytes == 4) return load_pieces<4>(stack);
    load_halves(stack);
  });
}

DACONV_DEVICE void store_box(const Box& box, const Corner& at) {
  const int bytes = box.piece * box.inner.pitch;
  for_each_stack(box, at, [&](const Stack& stack) {
    if (bytes == 16) return store_pieces<16>(stack);
    if (bytes == 8) return store_pieces<8>(stack);
    if (bytes == 4) return store_pieces<4>(stack);
    store_pieces<2>(stack);
  });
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

// A block's tile, and a warp's place in it.
struct BandTile {
  struct Pixel {
    int y, x;
  };

  int first_part;
  Pixel targets, sources;
  int row, column;  // the warp's first, within the tile
  int start;        // of its band, within the source box

  DACONV_DEVICE BandTile(const BandPlan& p, int warp_rows) {
    int block = blockIdx.x;
    targets.x = p.x.by_tiles.peel(block) * p.x.tile;
    targets.y = p.y.by_tiles.peel(block) * p.y.tile;
    sources = {p.y.origin(targets.y), p.x.origin(targets.x)};
    first_part = block * p.block_parts;
    row = uniform_warp_index();
    column = p.by_warp_columns.peel(row) * kBandColumns;
    row *= warp_rows;
    start = p.band_start(sources.x, targets.x + column);
  }
};

DACONV_DEVICE Corner corner_of(const BandPlan& p, int part, int y, int x) {
  const int channel = p.by_chunks.peel(part) * p.chunk;
  const int group = p.by_groups.peel(part);
  return {part, group, channel, y, x};
}

// Calls `run` with a value of the input's type and one of the table's.
template <typename Function>
void with_band_types(const ConvShape& shape, const Function& run) {
  with_tensor_core_type(shape.dtype, [&](auto type) {
    if (shape.narrow_table) return run(type, type);
    run(type, float{});
  });
}

}  // namespace daconv
