// The tile sizes of the dense kernels.
#pragma once

#include <array>

#include "cuda/mma/shapes.h"

namespace daconv {

// Forward, input gradient and tap gradient: each of 8 warps takes `slabs` slabs of 16 pixels, by
// `columns` channels.
struct Tile {
  Family family;
  int slabs, columns;
  bool for_tap_grad;
};

// Only the small tiles share their channels out among blocks.
DACONV_HOST_DEVICE constexpr bool can_split(int slabs, int columns) {
  return slabs == 1 && columns <= 128;
}

constexpr int kTileWarps = 8;

constexpr std::array<Tile, 10> kTiles = {{
    {Family::kSm90, 1, 256, true},
    {Family::kSm90, 2, 128, true},
    {Family::kSm90, 2, 64, true},
    {Family::kSm90, 1, 128, false},
    {Family::kSm90, 1, 64, false},
    {Family::kSm90, 1, 32, false},
    {Family::kSm80, 2, 128, false},
    {Family::kSm80, 2, 64, true},
    {Family::kSm80, 2, 32, false},
    {Family::kSm80, 1, 64, false},
}};

DACONV_HOST_DEVICE constexpr int tile_pixels(int slabs) { return slabs * kTileWarps * kSlabPixels; }

// Taps of one kernel row that share a strip, and the rows that a strip may have beyond its pixels.
constexpr int kStripTaps = 3;
constexpr int kStripSlack = kWarpgroup;

// Weight gradient: each of kStripTaps warpgroups takes one tap and 64 input channels, by 64 or 128
// output channels. It moves through the pixels in units of four products.
constexpr int kGradInputs = 64;
constexpr int kUnitBytes = 128;
constexpr int kMostUnits = 2;  // in one step

// The boxes that each warp has for staging its results (see staged_store.cuh), or 0.
constexpr int kBoxBytes = kSlabPixels * kPanelRowBytes;

DACONV_HOST_DEVICE constexpr int staging_boxes(Family family, int slabs, int columns, int bytes) {
  const int all = slabs * (columns * bytes / kPanelRowBytes);
  const int most = columns > 128 ? 2 : 4;  // wide tiles need the room for filters
  return family != Family::kSm90 ? 0 : (all < most ? all : most);
}

// Barriers follow the tiles in shared memory.
constexpr int kMostStages = 12;
constexpr int kBarrierRoom = 2 * kMostStages * 16;

}  // namespace daconv
