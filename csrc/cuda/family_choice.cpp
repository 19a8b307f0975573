#include "cuda/family_choice.h"

#include <algorithm>

#include "cuda/stem/stem_tiling.h"
#include "phase_cost.h"

namespace daconv {
namespace {

bool has_few_inputs(const ConvShape& shape) {
  return shape.groups == 1 && shape.in_channels <= kStemChannels;
}

// TMA has one byte for a window's offsets, and strides of up to 8.
bool tma_walks(const Axis& axis) {
  constexpr int kLongestStride = 8;
  constexpr int kLongestOffset = 128 - kLongestStride;
  const int reach = (axis.kernel - 1) * axis.dilation;
  return axis.stride <= kLongestStride &&
         std::max({reach, axis.pad_before, axis.pad_after}) <= kLongestOffset;
}

// Otherwise the stencil is as near to the limit of memory, or most of a band would be zeros.
// Layouts have a say too, pass by pass: see band_choice.cpp.
bool band_may_pay(const ConvShape& shape) {
  constexpr int kManyTaps = 16, kLongestStride = 2, kLongestDilation = 3;
  const Geometry& g = shape.geometry;
  const bool many_taps = g.taps() >= kManyTaps;
  const int channels = shape.table_channels();
  const bool enough_work = element_bytes(shape.dtype) == 2 ? channels >= (many_taps ? 8 : 16)
                                                           : many_taps && channels >= 32;
  return enough_work && std::max(g.y.stride, g.x.stride) <= (many_taps ? kLongestStride : 1) &&
         std::max(g.y.dilation, g.x.dilation) <= kLongestDilation;
}

bool serves(Family family, const ConvShape& shape, const Capabilities& gpu) {
  // These keep a pixel's bytes, and the vectors in a filter tile's taps, within an int.
  constexpr int kMostDenseChannels = 1 << 24;
  constexpr int kMostDenseTaps = 1 << 16;
  const int64_t taps = shape.geometry.taps();
  const bool tensor_cores =
      (element_bytes(shape.dtype) == 2 || (shape.dtype == DType::kFloat32 && shape.allow_tf32)) &&
      !shape.weightless && taps <= kMostDenseTaps &&
      std::max(shape.in_channels, shape.out_channels) <= kMostDenseChannels;
  switch (family) {
    case Family::kStem:
      return gpu.sm80 && tensor_cores && has_few_inputs(shape) &&
             stem_tiling_with_filter(shape).rows > 0 && stem_tiling_with_grads(shape).rows > 0;
    case Family::kDepthwise:
      return shape.group_inputs() == 1 && shape.group_outputs() == 1;
    case Family::kSm90:
      return gpu.sm90 && tensor_cores && tma_walks(shape.geometry.y) && tma_walks(shape.geometry.x);
    case Family::kSm80:
      return gpu.sm80 && tensor_cores;
    case Family::kBand:
      return gpu.sm80 && shape.weightless && shape.dtype != DType::kFloat64;
    default:
      return !shape.weightless;
  }
}

}  // namespace

Family choose_family(const ConvShape& shape, const Capabilities& gpu) {
  if (const auto forced = forced_family(); forced && serves(*forced, shape, gpu)) return *forced;
  if (serves(Family::kBand, shape, gpu) && band_may_pay(shape)) return Family::kBand;
  for (const Family family : {Family::kStem, Family::kDepthwise}) {
    if (serves(family, shape, gpu)) return family;
  }
  // The dense kernels would spend a whole row of a tile on each tap of a few channels.
  const Family dense = dense_family(shape, gpu);
  return serves(dense, shape, gpu) && !has_few_inputs(shape) ? dense : Family::kGather;
}

bool goes_pixelwise(Family family, const Geometry& geometry) {
  // The pixelwise kernel is far slower than tensor cores. The gather family launches for each
  // phase.
  const PhaseCost cost(geometry);
  if (weighs_in_registers(family)) return cost.tries > 256 || cost.phases > 4096;
  if (family == Family::kGather) return cost.tries > 32 || cost.phases > 64;
  return cost.tries > 16 || cost.phases > 1024;
}

Family dense_family(const ConvShape& shape, const Capabilities& gpu) {
  return serves(Family::kSm90, shape, gpu) && forced_family() != Family::kSm80 ? Family::kSm90
                                                                               : Family::kSm80;
}

}  // namespace daconv
