#include <limits>

#include "cuda/layout/pixels.h"
#include "cuda/runtime/device.cuh"
#include "cuda/runtime/divider.h"

namespace daconv {
namespace {

struct Copy {
  View from;
  void* to;
  int pixels, channels, padded_channels;
  Raster raster;
  Divider by_channel_tiles;

  template <typename Bits>
  DACONV_DEVICE const Bits* source(int pixel) const {
    const Position at = raster.locate(pixel);
    return from.at<Bits>(at.sample, 0, at.y, at.x);
  }
  template <typename Run>
  DACONV_DEVICE void store(int pixel, int channel, const Run& run) const {
    const int64_t offset = (int64_t{pixel} * padded_channels + channel) * sizeof(run.at[0]);
    *reinterpret_cast<Run*>(static_cast<char*>(to) + offset) = run;
  }
};

// One thread for each run of channels. For few channels, or ones that are adjacent already.
template <typename Bits>
__global__ __launch_bounds__(kBlock) void pad_channels_kernel(const Copy p) {
  constexpr int kRun = kPerVector<Bits>;
  await_earlier_kernels();
  int block = blockIdx.x;
  const int first = (p.by_channel_tiles.peel(block) * blockDim.x + threadIdx.x) * kRun;
  const int pixel = block * blockDim.y + threadIdx.y;
  if (pixel >= p.pixels || first >= p.channels) return;
  const Bits* from = p.source<Bits>(pixel);
  Vector<Bits, kRun> run;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    run.at[i] = first + i < p.channels ? from[(first + i) * p.from.c] : Bits{0};
  }
  p.store(pixel, first, run);
}

constexpr int kTileVectors = 8;
constexpr int kTilePixels = 128;

// Reads a tile with the lanes along pixels, and writes it with the lanes along channels.
template <typename Bits>
__global__ __launch_bounds__(kBlock) void transpose_kernel(const Copy p) {
  constexpr int kRun = kPerVector<Bits>;
  __shared__ Vector<Bits> tile[kTilePixels][kTileVectors + 1];
  await_earlier_kernels();
  int block = blockIdx.x;
  const int first_channel = p.by_channel_tiles.peel(block) * kTileVectors * kRun;
  const int first_pixel = block * kTilePixels;

  const int own_channel = first_channel + warp_index() * kRun;
  Vector<Bits> runs[kTilePixels / kWarp];
#pragma unroll
  for (int part = 0; part < kTilePixels / kWarp; ++part) {
    const int pixel = first_pixel + part * kWarp + lane_index();
    const Bits* from = p.source<Bits>(pixel) + own_channel * p.from.c;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const bool exists = pixel < p.pixels && own_channel + i < p.channels;
      runs[part].at[i] = exists ? from[i * p.from.c] : Bits{0};
    }
  }
#pragma unroll
  for (int part = 0; part < kTilePixels / kWarp; ++part) {
    tile[part * kWarp + lane_index()][warp_index()] = runs[part];
  }
  __syncthreads();

  const int vector = threadIdx.x % kTileVectors;
  const int channel = first_channel + vector * kRun;
#pragma unroll
  for (int part = 0; part < kTilePixels / kWarp; ++part) {
    const int row = part * kWarp + threadIdx.x / kTileVectors;
    if (first_pixel + row < p.pixels && channel < p.channels) {
      p.store(first_pixel + row, channel, tile[row][vector]);
    }
  }
}

template <typename Bits>
void copy_as(const Gpu& gpu, Copy params) {
  const int runs = params.padded_channels / kPerVector<Bits>;
  const bool transpose = params.from.c != 1 && runs > 2;
  int tile_runs = transpose ? kTileVectors : 1;
  while (tile_runs < kTileVectors && tile_runs < runs) tile_runs *= 2;
  const int tile_pixels = transpose ? kTilePixels : kBlock / tile_runs;
  params.by_channel_tiles = Divider(ceil_div(runs, tile_runs));
  const int64_t blocks =
      int64_t{ceil_div(params.pixels, tile_pixels)} * params.by_channel_tiles.divisor();
  if (transpose) return launch(gpu, transpose_kernel<Bits>, {blocks, kBlock}, params);
  launch(gpu, pad_channels_kernel<Bits>, {blocks, dim3(tile_runs, tile_pixels)}, params);
}

// The distance between pixels in elements, or -1 where it varies.
int64_t even_pitch(const View& view, const Extent& extent) {
  if (extent.batch * extent.height * extent.width == 1) return extent.channels;
  const int64_t pitch = extent.width > 1 ? view.x : (extent.height > 1 ? view.y : view.n);
  const bool even = (extent.height == 1 || view.y == pitch * extent.width) &&
                    (extent.batch == 1 || view.n == pitch * extent.width * extent.height);
  return even ? pitch : -1;
}

}  // namespace

ChannelsLast::ChannelsLast(const Gpu& gpu, const View& view, const Extent& extent, DType dtype) {
  const int run = vector_size(dtype);
  const int bytes = element_bytes(dtype);
  const int padded = round_up(extent.channels, run);
  void* data = view.data;
  int64_t pitch = even_pitch(view, extent);
  if (pitch < padded || pitch * bytes > std::numeric_limits<int>::max() ||
      !has_runs(view, extent, dtype, run)) {
    const int pixels = extent.batch * extent.height * extent.width;
    pitch = padded;
    copy_ = Scratch(gpu, pitch * pixels * bytes);
    data = copy_.as<void>();
    const Copy params{
        view,     data, pixels, extent.channels, padded, Raster(extent.height, extent.width),
        Divider()};
    (bytes == 2 ? copy_as<uint16_t> : copy_as<uint32_t>)(gpu, params);
  }
  pixels_ = {static_cast<const char*>(data), static_cast<int>(pitch * bytes), padded};
}

}  // namespace daconv
