#include "cuda/dense/dense.h"
#include "cuda/mma/engines.cuh"

namespace daconv {
namespace {

constexpr int kUnitPixels = kUnitBytes / sizeof(float);

struct Panels {
  Sweep sweep;
  ColumnTiles outputs;
  View grad_output;
  char* to;
  int row_bytes;
  Divider by_units;
};

// One block for each unit of pixels and column tile. Each lane takes one pixel, and each warp
// adjacent channels, so that channels-last input is read by whole sectors too.
template <int kColumns>
__global__ __launch_bounds__(kBlock) void grad_panels_kernel(const __grid_constant__ Panels p) {
  constexpr int kOwnColumns = kColumns / (kBlock / kWarp);
  await_earlier_kernels();
  int column_tile = blockIdx.x;
  const Position at = p.sweep.locate(p.by_units.peel(column_tile) * kUnitPixels + lane_index());
  const ColumnTiles::Channels channels = p.outputs.channels(column_tile, kColumns);
  const int first_column = warp_index() * kOwnColumns;
  const int output = channels.first_target + first_column;
  const int end = at.sample < p.sweep.batch ? channels.target_end : 0;
  const float* from = p.grad_output.at<float>(at.sample, output, at.y, at.x);
  float values[kOwnColumns];
#pragma unroll
  for (int i = 0; i < kOwnColumns; ++i)
    values[i] = output + i < end ? from[i * p.grad_output.c] : 0;

  const int inner = lane_index() * sizeof(float);
  const int within_row = inner & (p.row_bytes - 1);
  const int first = (inner - within_row) * kColumns + first_column * p.row_bytes + within_row;
  char* const to = p.to + int64_t{blockIdx.x} * kColumns * kUnitBytes;
#pragma unroll
  for (int i = 0; i < kOwnColumns; ++i) {
    *reinterpret_cast<uint32_t*>(to + swizzle(first + i * p.row_bytes, p.row_bytes)) =
        ptx::round_to_tf32(values[i]);
  }
}

}  // namespace

Scratch pack_grad_panels(const Gpu& gpu, Family family, const View& grad_output,
                         const WeightGradParams& params) {
  const int units = params.steps * (params.step_pixels / kUnitPixels);
  const int64_t blocks = int64_t{units} * params.by_column_tiles.divisor();
  Scratch panels(gpu, blocks * params.columns * kUnitBytes);
  const auto kernel = kernel_if(params.columns == kPanelColumns, grad_panels_kernel<kPanelColumns>,
                                grad_panels_kernel<2 * kPanelColumns>);
  launch(gpu, kernel, {blocks, kBlock},
         Panels{params.sweep, params.outputs, grad_output, panels.as<char>(), row_bytes(family),
                Divider(units)});
  return panels;
}

}  // namespace daconv
