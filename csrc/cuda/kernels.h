// The entry points of the GPU kernels. A `*_convolve` serves forward and input gradient alike. A
// `*_weight_grad` computes the bias gradient too, when that is asked for.
#pragma once

#include "cuda/depthwise/depthwise_filter.h"
#include "cuda/layout/pixels.h"
#include "cuda/layout/sweep.h"
#include "cuda/runtime/context.h"
#include "params.h"

namespace daconv {

// `beside_last` lets it run beside the kernel just launched, which has to be one of daconv's, with
// no allocation since, and must not touch depth or the table.
void similarity_forward(const Gpu& gpu, const SimilarityArgs& args, bool beside_last = false);
void similarity_backward(const Gpu& gpu, const SimilarityGradArgs& args);

// `family` is kSm90 or kSm80. In TF32 the weight gradient needs no `grad_output` as Pixels.
void dense_convolve(const Gpu& gpu, Family family, const Pass& pass, const Pixels& source);
void dense_weight_grad(const Gpu& gpu, Family family, const ConvGradArgs& args, const Pixels& input,
                       const Pixels& grad_output);
void dense_tap_grad(const Gpu& gpu, Family family, const ConvGradArgs& args, const Pixels& input,
                    const Pixels& grad_output);

// Where stem_reads_planes(), the weight gradient needs no `grad_output` as Pixels.
bool stem_reads_planes(const ConvGradArgs& args);
void stem_forward(const Gpu& gpu, const Pass& pass);
void stem_weight_grad(const Gpu& gpu, const ConvGradArgs& args, const Pixels& grad_output);
void stem_tap_grad(const Gpu& gpu, const ConvGradArgs& args, const Pixels& grad_output);

void depthwise_convolve(const Gpu& gpu, const Pass& pass, const DepthwiseFilter& filter);
void depthwise_weight_grad(const Gpu& gpu, const ConvGradArgs& args);
void depthwise_tap_grad(const Gpu& gpu, const ConvGradArgs& args, const DepthwiseFilter& filter);

// The depthwise family without a weight.
void weightless_convolve(const Gpu& gpu, const Pass& pass);
void weightless_tap_grad(const Gpu& gpu, const ConvGradArgs& args);

// These do nothing and return false where no tile fits shared memory, or the stencil is quicker.
bool band_convolve(const Gpu& gpu, const Pass& pass);
bool band_tap_grad(const Gpu& gpu, const ConvGradArgs& args);

void gather_convolve(const Gpu& gpu, const Pass& pass);
void gather_weight_grad(const Gpu& gpu, const ConvGradArgs& args);
void gather_tap_grad(const Gpu& gpu, const ConvGradArgs& args);

void pixelwise_input_grad(const Gpu& gpu, const ConvGradArgs& args);

void bias_grad(const Gpu& gpu, const ConvGradArgs& args);

}  // namespace daconv
