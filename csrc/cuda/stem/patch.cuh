// The input and depth under a stem's tile, in shared memory. It is read from any layout.
#pragma once

#include "cuda/stem/stem.cuh"
#include "cuda/taps/weigher.cuh"

namespace daconv {

// A slot is the address of a pixel's depth, and the sum of a window's and a tap's offset. The slot
// after the last holds zeros, and stands for every window and tap that does not exist.
template <typename T, bool kWithDepth>
class Patch {
 public:
  static constexpr int kWords = kStemChannels / kPerWord<T>;
  using Pixel = Vector<uint32_t, kWords>;

  // The first tile's barriers have to pass before tap_offset() is called.
  DACONV_DEVICE explicit Patch(const Stem& stem)
      : p(stem),
        tap_offsets_(tile_memory()),
        pixels_(tap_offsets_ + kMostStemTaps * kWordBytes),
        first_slot_(pixels_ + (p.tiling.patch_size + 1) * sizeof(Pixel)),
        nowhere_(first_slot_ + p.tiling.patch_size * kWordBytes),
        decay_(p.taps.depth) {
    static_assert(kMostStemTaps == kStemThreads);
    ptx::store<kWordBytes>(tap_offsets_ + threadIdx.x * kWordBytes, work_out_offset(threadIdx.x));
  }

  // For each tile from `first` on, fills the patch and calls visit(tile), with the tile's first
  // output position. Before that, copy(tile) may send off the loads of the other operand.
  template <typename Copy, typename Visit>
  DACONV_DEVICE void for_each_tile(int first, int step, const Copy& copy,
                                   const Visit& visit) const {
    Position next = origin(first);
#pragma unroll 1
    for (int index = first; index < p.tile_count; index += step) {
      const Position tile = next;
      next = origin(index + step);
      __syncthreads();
      copy(tile);
#pragma unroll 1
      for (int done = 0; done <= p.tiling.patch_size; done += kInFlight * kStemThreads) {
        fill(tile, done);
      }
      prefetch(next);
      ptx::wait_for_copies();
      __syncthreads();
      visit(tile);
    }
  }

  template <typename Visit>
  DACONV_DEVICE void for_each_tile(int first, int step, const Visit& visit) const {
    for_each_tile(first, step, [](const Position& /*tile*/) {}, visit);
  }

  DACONV_DEVICE uint32_t nowhere() const { return nowhere_; }

  // For a place within the tile.
  DACONV_DEVICE uint32_t window(int row, int column) const {
    return first_slot_ +
           (row * p.sweep.y.stride * p.tiling.patch_width + column * p.sweep.x.stride) * kWordBytes;
  }

  DACONV_DEVICE uint32_t tap_offset(int tap) const {
    return ptx::load_word(tap_offsets_ + tap * kWordBytes);
  }

  DACONV_DEVICE uint32_t work_out_offset(int tap) const {
    int row = tap;
    const int column = p.by_kernel_width.peel(row);
    const int pixel = row * p.sweep.y.step * p.tiling.patch_width + column * p.sweep.x.step;
    return (tap < p.sweep.taps ? pixel : p.tiling.patch_size) * kWordBytes;
  }

  DACONV_DEVICE uint32_t slot(uint32_t window, uint32_t offset) const {
    return min(window + offset, nowhere_);
  }

  DACONV_DEVICE Pixel pixel(uint32_t slot) const {
    Pixel words;
    if constexpr (kWords == 2) {
      ptx::load_pair(words.at, pixel_address(slot));
    } else {
      ptx::load_vector(words.at, pixel_address(slot));
    }
    return words;
  }

  DACONV_DEVICE float centre_depth(uint32_t window) const {
    return kWithDepth ? __uint_as_float(ptx::load_word(window + p.centre)) : 0;
  }

  // The weight of tap number `tap`, at `slot`, for the output at `at`.
  DACONV_DEVICE float weight(float centre, uint32_t slot, const Position& at, int tap) const {
    if (kWithDepth) return decay_.weight(centre, __uint_as_float(ptx::load_word(slot)));
    return ptx::load_if<float>(tap < p.sweep.taps && at.x < p.sweep.x.positions,
                               p.taps.table + p.sweep.table_offset(at.sample, tap, at.y, at.x));
  }

 private:
  static constexpr int kInFlight = 6;  // pixels that each thread loads at once

  // Where a pixel of the patch comes from.
  struct Source {
    bool inside;
    const T* input;
    const float* depth;
  };

  DACONV_DEVICE Position origin(int tile) const {
    const Position at = p.tiles.locate(tile);
    return {at.sample, at.y * p.tiling.rows, at.x * kStemWidth};
  }

  DACONV_DEVICE uint32_t pixel_address(uint32_t slot) const {
    return slot * kWords + (pixels_ - first_slot_ * kWords);
  }

  DACONV_DEVICE Source source_of(const Position& tile, int index) const {
    const Sweep& sweep = p.sweep;
    const Site corner = sweep.site(sweep.only_phases(), tile, 0, 0);
    int y = index;
    const int x = corner.x + p.by_patch_width.peel(y);
    y += corner.y;
    // Without a sign, these products take one instruction less each.
    return {static_cast<bool>((index < p.tiling.patch_size) & (tile.sample < sweep.batch) &
                              sweep.y.inside(y) & sweep.x.inside(x)),
            p.input.at<T>(tile.sample, 0, 0, 0) + static_cast<uint32_t>(y) * p.input.y +
                static_cast<uint32_t>(x) * p.input.x,
            ptx::advanced(p.taps.depth.values, sweep.source_pixel(tile.sample, y, x))};
  }

  DACONV_DEVICE void prefetch(const Position& tile) const {
    constexpr int kLinePixels = 16;  // or more
#pragma unroll 1
    for (int index = threadIdx.x * kLinePixels; index < p.tiling.patch_size;
         index += kStemThreads * kLinePixels) {
      const Source from = source_of(tile, index);
      if (!from.inside) continue;
      if (kWithDepth) ptx::prefetch(from.depth);
#pragma unroll 1
      for (int c = 0; c < (p.input.c == 1 ? 1 : p.channels); ++c)
        ptx::prefetch(from.input + c * p.input.c);
    }
  }

  DACONV_DEVICE void fill(const Position& tile, int first) const {
    uint32_t values[kInFlight][kStemChannels];
    float depths[kInFlight];
    const int warp_first = first + uniform_warp_index() * kWarp;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (warp_first + i * kStemThreads > p.tiling.patch_size) break;
      Source from = source_of(tile, first + i * kStemThreads + threadIdx.x);
#pragma unroll
      for (int c = 0; c < kStemChannels; ++c, from.input += p.input.c) {
        values[i][c] = ptx::load_bits_if(from.inside & (c < p.channels), from.input);
      }
      if (kWithDepth) depths[i] = ptx::load_if(from.inside, from.depth, p.taps.depth.missing);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const uint32_t slot = first_slot_ + (first + i * kStemThreads + threadIdx.x) * kWordBytes;
      if (slot > nowhere_) break;
      if constexpr (kWords == 2) {
        const uint32_t words[] = {values[i][0] | values[i][1] << 16,
                                  values[i][2] | values[i][3] << 16};
        ptx::store_pair(pixel_address(slot), words);
      } else {
        ptx::store_vector(pixel_address(slot), values[i]);
      }
      if (kWithDepth) ptx::store<kWordBytes>(slot, __float_as_uint(decay_.halved(depths[i])));
    }
  }

  const Stem& p;
  uint32_t tap_offsets_, pixels_, first_slot_, nowhere_;
  Decay decay_;
};

}  // namespace daconv
