// Copying boxes (see band_plan.h) with a whole block, and reading fragments from them.
#pragma once

#include "cuda/band/band_plan.h"
#include "cuda/mma/fragments.cuh"
#include "cuda/ptx/copy.cuh"

namespace daconv {

// `channel` counts from the group's first.
struct Part {
  int sample, group, channel;

  DACONV_DEVICE Part whole_group() const { return {sample, group, 0}; }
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

// A thread's share of a box that lies at one place of the image, in any sample, group and chunk.
class BoxShare {
 public:
  DACONV_DEVICE BoxShare(const Box& box, int y, int x)
      : box_(box), y_(y), x_(x), first_(place_of(threadIdx.x)) {}

  template <typename Move>
  DACONV_DEVICE void for_each_stack(const Part& part, const Move& move) const {
    const Box& box = box_;
    const int outer = box.planar ? part.channel : y_;
    const int64_t corner = part.sample * box.sample_stride + part.group * box.group_stride +
                           int64_t{part.channel} * box.channel_stride +
                           int64_t{y_} * box.row_stride + int64_t{x_} * box.column_stride;
    Place place = first_;
#pragma unroll 1
    for (int stack = threadIdx.x; stack < box.stacks;) {
      const bool inside = place.channels_left > (box.planar ? 0 : part.channel);
      move(Stack{place.shared,
                 box.data + corner + place.global,
                 box.layer_step * box.outer.pitch,
                 box.layer_step * box.outer.stride,
                 outer + place.layer,
                 outer + box.outer.size,
                 box.layer_step,
                 {0, inside ? box.outer.limit : 0}});
      stack += blockDim.x;
      if (stack < box.stacks) place = place_of(stack);
    }
  }

  DACONV_DEVICE int piece_bytes() const { return box_.piece * box_.inner.pitch; }

 private:
  struct Place {
    uint32_t shared;
    int global, layer;
    int channels_left;  // from the piece to the end of its pixel; 0 outside the image
  };

  DACONV_DEVICE Place place_of(int stack) const {
    const Box& box = box_;
    const int along = box.by_inner_pieces.peel(stack) * box.piece;
    const int line = box.by_middle.peel(stack);
    const bool has_line = Interval{0, box.middle.limit}.holds((box.planar ? y_ : x_) + line);
    const int left =
        box.planar ? int{Interval{0, box.inner.limit}.holds(x_ + along)} : box.inner.limit - along;
    return {box_memory() + box.first_byte + stack * box.outer.pitch + line * box.middle.pitch +
                along * box.inner.pitch,
            stack * box.outer.stride + line * box.middle.stride + along * box.inner.stride, stack,
            has_line ? left : 0};
  }

  const Box& box_;
  int y_, x_;
  Place first_;
};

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
  const auto copy = [&](bool wanted) {
    if constexpr (kBytes == kVectorBytes) {
      if (wanted) ptx::copy_vector(stack.shared, stack.global, stack.inside.holds(stack.layer));
    } else {
      if (wanted)
        ptx::copy_words<kBytes>(stack.shared, stack.global, stack.inside.holds(stack.layer));
    }
    stack.advance();
  };
  constexpr int kBatch = 8;
#pragma unroll 1
  while (stack.layer + (kBatch - 1) * stack.layer_step < stack.end) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) copy(true);
  }
  if (stack.layer >= stack.end) return;
#pragma unroll
  for (int i = 1; i < kBatch; ++i) copy(stack.layer < stack.end);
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
DACONV_DEVICE void load_box(const BoxShare& share, const Part& part) {
  const int bytes = share.piece_bytes();
  share.for_each_stack(part, [&](const Stack& stack) {
    if (bytes == 16) return load_pieces<16>(stack);
    if (bytes == 8) return load_pieces<8>(stack);
    if (bytes == 4) return load_pieces<4>(stack);
    load_halves(stack);
  });
}

DACONV_DEVICE void store_box(const BoxShare& share, const Part& part) {
  const int bytes = share.piece_bytes();
  share.for_each_stack(part, [&](const Stack& stack) {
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

DACONV_DEVICE Part part_of(const BandPlan& p, int index) {
  const int channel = p.by_chunks.peel(index) * p.chunk;
  const int group = p.by_groups.peel(index);
  return {index, group, channel};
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
