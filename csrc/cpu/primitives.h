// The jobs of the CPU back end. `Real` is the type of the sums: double for float64, or else float.
#pragma once

#include "cpu/pass.h"
#include "params.h"

namespace daconv::cpu {

template <typename Real>
void similarity(const SimilarityArgs& args);

// One over each window's divisor.
template <typename Real>
void window_scales(const SimilarityArgs& args, Real* scales);

template <typename Real>
void similarity_backward(const SimilarityGradArgs& args);

template <typename Real>
void run_dense(const Pass& pass);

template <typename Real>
void run_depthwise(const Pass& pass);

// The input gradient, window by window. It needs a table.
template <typename Real>
void scatter_input_gradient(const ConvGradArgs& args);

// These take the forward pass, with the output's gradient as its target.
// Either of `grad_weight` and `grad_bias` may be absent.
template <typename Real>
void weight_gradient(const Pass& pass, const Image& grad_weight, const Image& grad_bias);

// The tap gradients are written to the pass's table.
template <typename Real>
void dense_tap_gradient(const Pass& forward);

template <typename Real>
void depthwise_tap_gradient(const Pass& pass);

}  // namespace daconv::cpu
