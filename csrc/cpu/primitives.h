// The jobs of the CPU back end. `Real` is the type of the sums: double for float64, or else float.
#pragma once

#include "cpu/pass.h"
#include "params.h"

namespace daconv::cpu {

template <typename Real>
void similarity(const SimilarityArgs& args);

template <typename Real>
void similarity_backward(const SimilarityGradArgs& args);

template <typename Real>
void run_dense(const Pass& pass);

template <typename Real>
void run_depthwise(const Pass& pass);

// These take the forward pass, with the output's gradient as its target.
// Either of `grad_weight` and `grad_bias` may be absent.
template <typename Real>
void weight_gradient(const Pass& pass, const Image& grad_weight, const Image& grad_bias);

template <typename Real>
void dense_tap_gradient(const Pass& forward, const Image& grad_taps);

template <typename Real>
void depthwise_tap_gradient(const Pass& pass, const Image& grad_taps);

}  // namespace daconv::cpu
