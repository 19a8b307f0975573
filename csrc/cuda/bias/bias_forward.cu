// The depth bias on tensor cores. A warp adds features times weights to a tile of pixels by 128
// bytes of channels. A block keeps its channels' weights in shared memory, and takes tile after
// tile.
//
// In each step the four lanes of a quad take four taps, and quad g takes one pixel and one channel
// of each slot of eight. Either operand can then stand on either side of the product, so its
// columns are whatever is adjacent in memory, and its rows the other.
#include "cuda/bias/quick_step.cuh"
#include "cuda/bias/surface.cuh"
#include "cuda/mma/fragments.cuh"

namespace daconv {
namespace {

constexpr int kWarps = 8;
constexpr int kSlot = kWarp / kQuad;
constexpr int kStagedSteps = 12;  // all of a 7x7 window

template <typename T>
constexpr int kTileChannels = kLineBytes / static_cast<int>(sizeof(T));

// Pixels in a tile. Short tiles end sooner, and long ones share each step's overhead. A plane needs
// long ones to be read in whole vectors.
constexpr int kShortTile = 2 * kSlot, kLongTile = 4 * kSlot;

// Blocks on each multiprocessor.
DACONV_HOST_DEVICE constexpr int residents(bool planar, bool vectors) {
  return planar && !vectors ? 1 : 2;
}

struct BiasForward {
  Surface surface;
  View input, output;
  float missing;
  Divider by_column_tiles;
  int tile_step;
};

template <typename T, bool kPlanar, bool kVectors, int kPixels>
class BiasAdder {
 public:
  static constexpr int kChannelSlots = kTileChannels<T> / kSlot;
  using Operand = Vector<uint32_t, kFeatures / kPerWord<T>>;  // one tap's features, or weights
  struct Staged {
    Operand weights[kStagedSteps][kChannelSlots][kWarp];
    Place next_taps[kStagedSteps * kQuad];  // those of the step after
  };

  DACONV_DEVICE BiasAdder(const BiasForward& params, Staged& staged, int first_channel)
      : p(params), surface_(p.surface), staged_(staged), first_channel_(first_channel) {}

  // All of the block's warps take part, since they stage the weights together.
  DACONV_DEVICE void add_tile(const Surface::Tile& tile, bool is_first) {
    Loaded loaded[kRowSlots][kRuns];
    for_each_run(p.input, tile, [&](int row, int run, const T* from, bool exists) {
      if constexpr (kVectors) {
        loaded[row][run] = ptx::load_if<Words>(exists, from);
      } else {
        loaded[row][run].at[0] = ptx::load_bits_if(exists, from);
      }
    });
    Place windows[kPixelSlots];
    float centres[kPixelSlots], depths[kPixelSlots];
#pragma unroll
    for (int slot = 0; slot < kPixelSlots; ++slot) {
      windows[slot] = surface_.window(tile.first_pixel + own_index(slot, kPlanar));
      // Or the compiler works them out again in every step.
      asm volatile("" : "+r"(windows[slot].y), "+r"(windows[slot].x), "+r"(windows[slot].offset));
      centres[slot] = surface_.load_depth<float>(tile.sample, windows[slot] + surface_.to_centre());
    }
    const auto load_depths = [&](const Place to_tap) {
#pragma unroll
      for (int slot = 0; slot < kPixelSlots; ++slot) {
        depths[slot] = surface_.load_depth<float>(tile.sample, windows[slot] + to_tap);
      }
    };
    load_depths(surface_.to_tap(quad_lane()));
    const int steps = ceil_div(surface_.taps.count, kQuad);
    if (is_first || steps > kStagedSteps) stage_weights(0, steps);

    Sums sums;
#pragma unroll
    for (int i = 0; i < kRowSlots * kLaneColumns; ++i) {
      const int row = i / kLaneColumns, column = i % kLaneColumns;
      sum_at(sums, row, column) = unpack<T>(loaded[row][column / kRun].at, column % kRun);
    }
#pragma unroll
    for (float& centre : centres) centre = quartered_depth(centre, p.missing);
#pragma unroll 1
    for (int step = 0, staged = 0; step < steps; ++step, ++staged) {
      if (staged == kStagedSteps) {
        stage_weights(step, steps);
        staged = 0;
      }
      Operand features[kPixelSlots];
#pragma unroll
      for (int slot = 0; slot < kPixelSlots; ++slot) {
        features[slot] =
            features_of(quick_step(centres[slot], quartered_depth(depths[slot], p.missing)));
      }
      load_depths(staged_.next_taps[staged * kQuad + quad_lane()]);
      multiply(sums, features, staged);
    }
    store(sums, tile);
  }

 private:
  static constexpr int kPixelSlots = kPixels / kSlot;
  static constexpr int kRowSlots = kPlanar ? kChannelSlots : kPixelSlots;
  static constexpr int kColumnSlots = kPlanar ? kPixelSlots : kChannelSlots;
  static constexpr int kLaneColumns = 2 * kColumnSlots;
  static constexpr int kRun = kVectors ? kPerVector<T> : 1;  // columns in one load
  static constexpr int kRuns = kLaneColumns / kRun;
  using Loaded = Vector<uint32_t, kVectors ? kQuad : 1>;
  using Sums = float[kRowSlots / 2][kColumnSlots][4];

  static DACONV_DEVICE float& sum_at(Sums& sums, int row, int column) {
    return sums[row / 2][column / 2][row % 2 * 2 + column % 2];
  }

  // The quad's pixel or channel in a slot.
  static DACONV_DEVICE int own_index(int slot, bool is_column) {
    const int index = slot * kSlot + quad_index();
    return is_column && kVectors ? column_in_vector_order<T>(index) : index;
  }

  // An operand has the nearer side's two rates, and then the farther side's.
  static DACONV_DEVICE Operand as_operand(const float (&values)[kFeatures]) {
    const float by_side[kFeatures] = {values[0], values[2], values[1], values[3]};
    Operand words = narrow_vector<T>(by_side);
#pragma unroll
    for (uint32_t& word : words.at) word = rounded<T>(word);
    return words;
  }

  static DACONV_DEVICE Operand features_of(const QuickStep& step) {
    constexpr int kSideWords = 2 / kPerWord<T>;
    Operand words = as_operand({step.slow, step.slow, step.quick, step.quick});
#pragma unroll
    for (int i = 0; i < 2 * kSideWords; ++i) {
      words.at[i] &= i < kSideWords ? step.is_nearer : ~step.is_nearer;
    }
    return words;
  }

  // Calls visit(row slot, run, its address, whether it exists) for the lane's part of the tile.
  template <typename Visit>
  DACONV_DEVICE void for_each_run(const View& image, const Surface::Tile& tile,
                                  const Visit& visit) const {
    constexpr int kAdjacent = kVectors ? kRun : 2;
    const int channel = first_channel_ + (kPlanar ? quad_index() : quad_lane() * kAdjacent);
    const int pixel = tile.first_pixel + (kPlanar ? quad_lane() * kAdjacent : quad_index());
    T* const first = image.at<T>(tile.sample, channel, 0, pixel);
#pragma unroll
    for (int i = 0; i < kRowSlots * kRuns; ++i) {
      const int row = i / kRuns, run = i % kRuns;
      const int down = row * kSlot;
      const int across = run * kRun / kAdjacent * kAdjacent * kQuad + run * kRun % kAdjacent;
      const int channels = kPlanar ? down : across, pixels = kPlanar ? across : down;
      T* const in_row = further(first, image, kPlanar ? down : 0, kPlanar ? 0 : down);
      visit(row, run,
            kVectors ? in_row + across
                     : further(in_row, image, kPlanar ? 0 : across, kPlanar ? across : 0),
            (channels < surface_.bias.channels - channel) & (pixels < surface_.area - pixel));
    }
  }

  DACONV_DEVICE void stage_weights(int first_step, int steps) const {
    __syncthreads();
    if (threadIdx.x < kStagedSteps * kQuad) {
      staged_.next_taps[threadIdx.x] = surface_.to_tap((first_step + 1) * kQuad + threadIdx.x);
    }
    with_weight_type<T>(surface_.bias, [&]<typename Weight>(Weight /*type*/) {
      constexpr int kTogether = 2;                    // steps whose loads are in flight at once
      constexpr int kTeams = kWarps / kChannelSlots;  // that take turns at the steps
      const int slot = warp_index() % kChannelSlots;
      const int channel = first_channel_ + own_index(slot, !kPlanar);
      const float gain = surface_.load_gain<Weight>(channel);
#pragma unroll 1
      for (int step = warp_index() / kChannelSlots * kTogether;
           step < min(steps - first_step, kStagedSteps); step += kTeams * kTogether) {
        float values[kTogether][kFeatures];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const int side_tap = (first_step + step + i) * kQuad + quad_lane();
          surface_.load_weights<Weight>(values[i], channel, side_tap);
        }
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
#pragma unroll
          for (float& value : values[i]) value *= gain;
          staged_.weights[step + i][slot][lane_index()] = as_operand(values[i]);
        }
      }
    });
    __syncthreads();
  }

  DACONV_DEVICE void multiply(Sums& sums, const Operand (&features)[kPixelSlots], int step) const {
    Operand weights[kChannelSlots];
#pragma unroll
    for (int slot = 0; slot < kChannelSlots; ++slot) {
      weights[slot] = staged_.weights[step][slot][lane_index()];
    }
    const Operand* const rows = kPlanar ? weights : features;
    const Operand* const columns = kPlanar ? features : weights;
#pragma unroll
    for (int word = 0; word < kFeatures / kPerWord<T>; word += 2) {
#pragma unroll
      for (int i = 0; i < kRowSlots / 2 * kColumnSlots; ++i) {
        const int row = i / kColumnSlots * 2, column = i % kColumnSlots;
        const Fragment a = {rows[row].at[word], rows[row + 1].at[word], rows[row].at[word + 1],
                            rows[row + 1].at[word + 1]};
        ptx::mma<T>(sums[row / 2][column], a, columns[column].at[word],
                    columns[column].at[word + 1]);
      }
    }
  }

  DACONV_DEVICE void store(Sums& sums, const Surface::Tile& tile) const {
    for_each_run(p.output, tile, [&](int row, int run, T* to, bool exists) {
      float values[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = sum_at(sums, row, run * kRun + i);
      if constexpr (kVectors) {
        if (exists) store_vector(to, values);
      } else {
        if (exists) *to = narrow<T>(values[0]);
      }
    });
  }

  const BiasForward& p;
  const Surface& surface_;
  Staged& staged_;
  int first_channel_;
};

template <typename T, bool kPlanar, bool kVectors, int kPixels>
__global__ __launch_bounds__(kWarps* kWarp, residents(kPlanar, kVectors)) void bias_forward_kernel(
    const __grid_constant__ BiasForward p) {
  if constexpr (kCompilingSm80) {
    using Adder = BiasAdder<T, kPlanar, kVectors, kPixels>;
    __shared__ typename Adder::Staged staged;
    int block = blockIdx.x;
    Adder adder(p, staged, p.by_column_tiles.peel(block) * kTileChannels<T>);
    await_earlier_kernels();
#pragma unroll 1
    for (int first = block * kWarps; first < p.surface.tiles; first += p.tile_step) {
      adder.add_tile(p.surface.tile(first + uniform_warp_index()), first < p.tile_step);
    }
  }
}

template <typename T, bool kPlanar, bool kVectors, int kPixels>
void launch_as(const Gpu& gpu, const DepthBiasArgs& args) {
  const Surface surface(args.bias, kPixels);
  const int column_tiles = ceil_div(args.bias.channels, kTileChannels<T>);
  // Blocks of equal length, in one wave.
  const int room = std::max(residents(kPlanar, kVectors) * gpu.multiprocessors / column_tiles, 1);
  const int all = ceil_div(surface.tiles, kWarps);
  if constexpr (kPixels == kShortTile && kVectors) {
    if (all > 2 * room) return launch_as<T, kPlanar, kVectors, kLongTile>(gpu, args);
  }
  const int blocks = ceil_div(all, ceil_div(all, room));
  launch(gpu, bias_forward_kernel<T, kPlanar, kVectors, kPixels>,
         {int64_t{blocks} * column_tiles, kWarps * kWarp},
         BiasForward{surface, args.input, args.output, static_cast<float>(args.bias.missing),
                     Divider(column_tiles), blocks * kWarps});
}

}  // namespace

void add_bias_on_tensor_cores(const Gpu& gpu, const DepthBiasArgs& args) {
  const DepthBias& bias = args.bias;
  const bool planar = is_planar(args.output);
  const bool vectors =
      has_vectors(args.input, bias, planar) && has_vectors(args.output, bias, planar);
  with_image_layout(bias.dtype, planar, vectors, [&]<typename T, bool kPlanar, bool kVectors> {
    launch_as<T, kPlanar, kVectors, kPlanar ? kLongTile : kShortTile>(gpu, args);
  });
}

}  // namespace daconv
