// The hot loops, compiled once for each instruction set. They work on whole vectors of scratch
// memory, which is padded to allow that; only the copies take any type and layout.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

// The loops' own includes are here, so that they are compiled for the baseline instruction set.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "bias_rules.h"
#include "params.h"
#include "similarity_rules.h"

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define DACONV_X86
#include <xmmintrin.h>
#endif

namespace daconv::cpu {

// An array stays in registers only if every loop over it is unrolled.
#ifdef __GNUC__
#define DACONV_UNROLL _Pragma("GCC unroll 16")
#else
#define DACONV_UNROLL
#endif

// Into the second-level cache. The address need not be valid.
inline void prefetch([[maybe_unused]] const void* address) {
#if defined(DACONV_X86)
  _mm_prefetch(static_cast<const char*>(address), _MM_HINT_T1);
#elif defined(__GNUC__)
  __builtin_prefetch(address, 0, 2);
#endif
}

// Cache lines to prefetch, one for each step of an arithmetic loop.
struct Upcoming {
  const char* const* next;
  const char* const* end;

  void fetch_one() {
    if (next != end) prefetch(*next++);
  }
};

// One dimension of a copy, with its strides.
struct Run {
  int64_t count, from, to;
};

struct Copy {
  const void* from;
  void* to;
  Run outer, middle, inner;
};

// result[row][lane] = start + sum over k of left[row][k] * right[k][lane]
template <typename Real>
struct Product {
  int rows, inner, lanes;
  const Real* left;
  int64_t left_row;
  const Real* right;
  int64_t right_inner;
  Real* result;
  int64_t result_row;
  const Real* row_start;  // null to add to the result
  Upcoming* upcoming;
  int64_t left_inner = 1;
};

// Supplies lanes from `skip` onwards of the vector at `lane`, whose lane 0 would lie at `source`.
struct Piece {
  int lane, skip;
  int64_t source;
};

// columns[tap][channel][lane] = weights[tap][lane] * patch[channel][tap's offset + lane's source]
template <typename Real>
struct Weighing {
  int taps, channels;
  const Piece* first;
  const Piece* last;
  const Real* patch;
  int64_t patch_channel;
  const int64_t* tap_offsets;
  const Real* weights;
  int64_t weights_tap;
  Real* columns;  // starts at the first piece's lane
  int64_t columns_row;
};

struct StencilTap {
  int64_t index, source, by_row;
};

// The terms by_row[tap.by_row + row] * source[tap.source + row][lane]. Rows are channels and lanes
// are pixels, or the other way round.
template <typename Real>
struct StencilTerms {
  const StencilTap* taps;
  int tap_count, rows, lanes;
  const Real* source;
  int64_t source_row;
  const Real* by_row;
};

// result[row][lane] = start + sum over taps of term * by_lane[tap][lane]
template <typename Real>
struct Stencil {
  StencilTerms<Real> terms;
  const Real* by_lane;
  int64_t by_lane_tap;
  const Real* row_start;  // one of these two, or neither to add to the result
  const Real* lane_start;
  Real* result;
  int64_t result_row;
  Upcoming* upcoming;
};

// The stencil's gradient in `by_lane`: result[tap][lane] += sum over rows of term * grad[row][lane]
template <typename Real>
struct StencilGradient {
  StencilTerms<Real> terms;
  const Real* grad;
  int64_t grad_row;
  Real* result;
  int64_t result_tap;
  Upcoming* upcoming;
};

// result[row][lane] = exp(-alpha * distance(centres[row][lane], taps[row][lane])), where unknown
// depth is NaN. This one writes no more than `lanes`.
template <typename Real>
struct Likeness {
  int rows, lanes;
  const Real* centres;
  const Real* taps;
  int64_t patch_row;
  Real alpha;
  Real* result;
  int64_t result_row;
};

// result[feature][lane] is of centres[lane] and taps[lane], which hold depth as it is stored.
template <typename Real>
struct TapFeatures {
  int lanes;
  const Real* centres;
  const Real* taps;
  Real missing;
  Real* result;
  int64_t result_row;
};

template <typename Real>
struct Kernels {
  int lanes;        // in a vector
  int block_lanes;  // held in registers together
  void (*load)(DType tensor_type, const Copy&);
  void (*store)(DType tensor_type, const Copy&);
  void (*multiply)(const Product<Real>&);
  void (*weigh)(const Weighing<Real>&);
  void (*stencil)(const Stencil<Real>&);
  void (*stencil_gradient)(const StencilGradient<Real>&);
  void (*likeness)(const Likeness<Real>&);
  void (*features)(const TapFeatures<Real>&);
};

struct InstructionSet {
  Kernels<float> for_float;
  Kernels<double> for_double;
};

#ifdef DACONV_X86
InstructionSet avx512_kernels();
InstructionSet avx2_kernels();
#endif
InstructionSet baseline_kernels();

// The widest that the processor has and ATEN_CPU_CAPABILITY allows.
const InstructionSet& instruction_set();

template <typename Real>
const Kernels<Real>& kernels() {
  if constexpr (std::is_same_v<Real, float>) {
    return instruction_set().for_float;
  } else {
    return instruction_set().for_double;
  }
}

template <typename Real>
constexpr DType kDTypeOf = std::is_same_v<Real, float> ? DType::kFloat32 : DType::kFloat64;

// The element type of a tensor whose sums are taken in `Real`: calls `call(Element{})`.
template <typename Real, typename Call>
void with_element_type([[maybe_unused]] DType dtype, const Call& call) {
  if constexpr (std::is_same_v<Real, float>) {
    if (dtype == DType::kBFloat16) return call(c10::BFloat16{});
    if (dtype == DType::kFloat16) return call(c10::Half{});
  }
  call(Real{});
}

}  // namespace daconv::cpu
