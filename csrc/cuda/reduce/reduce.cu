#include <algorithm>

#include "cuda/layout/pixels.h"
#include "cuda/ptx/global.cuh"
#include "cuda/reduce/reduce.h"
#include "cuda/runtime/device.cuh"
#include "cuda/runtime/divider.h"

namespace daconv {
namespace {

struct ParameterSum {
  Slices weights, biases;
  View grad_weight;
  void* grad_bias;
  int weight_count, bias_count, bias_blocks;
  bool taps_first;  // whether grad_weight's taps are adjacent in memory
  Divider by_inputs, by_taps, by_width, by_group_outputs, by_merged;
};

template <typename T>
struct Element {
  const Real<T>* from;
  T* to;
};

// Elements go in the order of the result.
template <typename T>
DACONV_DEVICE Element<T> weight_element(const ParameterSum& p, int index) {
  int input = p.taps_first ? 0 : p.by_inputs.peel(index);
  int tap = p.by_taps.peel(index);
  if (p.taps_first) input = p.by_inputs.peel(index);
  int group = p.by_group_outputs.quotient(index);
  const int merged_input = p.by_merged.peel(group) * p.by_inputs.divisor() + input;
  const Real<T>* const from = static_cast<const Real<T>*>(p.weights.data) +
                              index * p.weights.output_stride + tap * p.weights.tap_stride +
                              merged_input * p.weights.input_stride;
  const int column = p.by_width.peel(tap);
  return {from, p.grad_weight.at<T>(index, input, tap, column)};
}

constexpr int kThreadElements = 4;
constexpr int kSliceBatch = 4;  // loads in flight for each element

// threadIdx.x picks the elements and threadIdx.y a share of the slices. The first blocks take the
// bias. Under kRuns a thread's elements are one aligned run, in the slices and in the result.
template <typename T, bool kRuns>
__global__ __launch_bounds__(kBlock) void sum_parameters_kernel(const ParameterSum p) {
  const bool for_bias = blockIdx.x < p.bias_blocks;
  const int first = (blockIdx.x - (for_bias ? 0 : p.bias_blocks)) * blockDim.x * kThreadElements +
                    threadIdx.x * (kRuns ? kThreadElements : 1);
  const int count = for_bias ? p.biases.count : p.weights.count;
  const int64_t size = for_bias ? p.biases.size : p.weights.size;
  Element<T> elements[kThreadElements];
  bool exists[kThreadElements];
#pragma unroll
  for (int i = 0; i < kThreadElements; ++i) {
    if (kRuns && i > 0) {
      exists[i] = exists[0];
      elements[i] = {elements[0].from + i, elements[0].to + i};
      continue;
    }
    const int index = first + i * blockDim.x;
    exists[i] = index < (for_bias ? p.bias_count : p.weight_count);
    const auto* const biases = static_cast<const Real<T>*>(p.biases.data);
    elements[i] = for_bias ? Element<T>{biases + index * p.biases.output_stride,
                                        static_cast<T*>(p.grad_bias) + index}
                           : weight_element<T>(p, index);
  }

  await_earlier_kernels();
  Real<T> sums[kThreadElements] = {};
  for (int done = threadIdx.y; done < count; done += kSliceBatch * blockDim.y) {
    Real<T> terms[kSliceBatch * kThreadElements];
#pragma unroll
    for (int i = 0; i < kSliceBatch * kThreadElements; ++i) {
      const int slice = done + i / kThreadElements * blockDim.y;
      const bool wanted = exists[i % kThreadElements] && slice < count;
      const Real<T>* const from = elements[i % kThreadElements].from + slice * size;
      if constexpr (!kRuns) {
        terms[i] = ptx::load_if<Real<T>>(wanted, from);
      } else if (i % kThreadElements == 0) {
        const auto run = ptx::load_if<Vector<float, kThreadElements>>(wanted, from);
#pragma unroll
        for (int j = 0; j < kThreadElements; ++j) terms[i + j] = run.at[j];
      }
    }
#pragma unroll
    for (int i = 0; i < kSliceBatch * kThreadElements; ++i) sums[i % kThreadElements] += terms[i];
  }

  __shared__ Vector<Real<T>, kThreadElements> shares[kBlock];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y / half == 1) shares[thread] = bits_as<Vector<Real<T>, kThreadElements>>(sums);
    __syncthreads();
    if (threadIdx.y >= half) continue;
#pragma unroll
    for (int i = 0; i < kThreadElements; ++i) sums[i] += shares[thread + half * blockDim.x].at[i];
  }
  if (threadIdx.y > 0) return;
  if constexpr (kRuns) {
    if (exists[0]) store_vector(elements[0].to, sums);
  } else {
#pragma unroll
    for (int i = 0; i < kThreadElements; ++i) {
      if (exists[i]) *elements[i].to = narrow<T>(sums[i]);
    }
  }
}

struct TapSum {
  const float* slices;
  float* result;
  int64_t size;
  int count;
};

__global__ __launch_bounds__(kBlock) void sum_taps_kernel(const TapSum p) {
  await_earlier_kernels();
  if (global_index() >= p.size) return;
  float sum = 0;
#pragma unroll 4
  for (int slice = 0; slice < p.count; ++slice) sum += p.slices[slice * p.size + global_index()];
  p.result[global_index()] = sum;
}

bool is_in_runs(const Slices& slices, int64_t step) {
  const int64_t strides = slices.size | slices.tap_stride;
  return step == 1 && strides % kThreadElements == 0 &&
         reinterpret_cast<uintptr_t>(slices.data) % kVectorBytes == 0;
}

}  // namespace

void sum_parameter_grads(const Gpu& gpu, const ConvGradArgs& args, const Slices& weights,
                         const Slices& biases, int merged) {
  constexpr int kMostShares = 128;
  const ConvShape& shape = args.shape;
  const int taps = shape.geometry.taps();
  const int weight_count =
      args.grad_weight.data ? shape.out_channels * shape.group_inputs() * taps : 0;
  const int bias_count = args.grad_bias ? shape.out_channels : 0;

  // Few elements in many slices need their slices shared out to fill the GPU.
  const int slices = std::max(weights.count, bias_count > 0 ? biases.count : 0);
  const int64_t busy_elements = int64_t{gpu.multiprocessors} * 4 * kBlock * kThreadElements;
  int shares = 1;
  while (shares < kMostShares && shares * kSliceBatch < slices &&
         int64_t{weight_count} * shares < busy_elements) {
    shares *= 2;
  }
  const int block_elements = kBlock / shares * kThreadElements;
  const ParameterSum params{weights,
                            biases,
                            args.grad_weight,
                            args.grad_bias,
                            weight_count,
                            bias_count,
                            ceil_div(bias_count, block_elements),
                            args.grad_weight.c != 1,
                            Divider(shape.group_inputs()),
                            Divider(taps),
                            Divider(shape.geometry.x.kernel),
                            Divider(shape.group_outputs()),
                            Divider(merged)};
  const Grid grid{params.bias_blocks + ceil_div(weight_count, block_elements),
                  dim3(kBlock / shares, shares)};
  // With one slice, finding the elements is most of the work. With several, runs were slower.
  const Extent extent{shape.out_channels, shape.group_inputs(), shape.geometry.y.kernel,
                      shape.geometry.x.kernel};
  const bool runs = weights.count == 1 &&
                    has_runs(args.grad_weight, extent, shape.dtype, kThreadElements) &&
                    is_in_runs(weights, weights.input_stride) &&
                    (bias_count | weights.output_stride) % kThreadElements == 0 &&
                    (bias_count == 0 || is_in_runs(biases, biases.output_stride));
  with_type(shape.dtype, [&](auto type) {
    using T = decltype(type);
    launch(
        gpu,
        kernel_if(runs, sum_parameters_kernel<T, sizeof(T) <= 4>, sum_parameters_kernel<T, false>),
        grid, params);
  });
}

TapGradSlices::TapGradSlices(const Gpu& gpu, const ConvGradArgs& args, int count)
    : result_(static_cast<float*>(args.grad_taps)),
      size_(int64_t{args.shape.geometry.out_pixels()} * args.shape.geometry.taps()),
      count_(count),
      scratch_(count > 1 ? Scratch(gpu, size_ * count * int64_t{sizeof(float)}) : Scratch()) {}

void TapGradSlices::sum(const Gpu& gpu) const {
  if (count_ == 1) return;
  launch(gpu, sum_taps_kernel, thread_for_each(size_), TapSum{data(), result_, size_, count_});
}

}  // namespace daconv
