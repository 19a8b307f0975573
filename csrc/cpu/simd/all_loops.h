// The table of loops for a vector type.
#pragma once

#include "cpu/simd/copy_loops.h"
#include "cpu/simd/feature_loop.h"
#include "cpu/simd/likeness_loop.h"
#include "cpu/simd/plain_vector.h"
#include "cpu/simd/product_loops.h"
#include "cpu/simd/stencil_loops.h"

namespace daconv::cpu {

template <typename V>
Kernels<typename V::Real> loops_for() {
  return {V::kLanes,
          V::kLanes * V::kBlockVectors,
          &copy_with_tensor<V, true>,
          &copy_with_tensor<V, false>,
          &multiply<V>,
          &weigh<V>,
          &stencil<V>,
          &stencil_gradient<V>,
          &likeness<V>,
          &features<V>};
}

}  // namespace daconv::cpu
