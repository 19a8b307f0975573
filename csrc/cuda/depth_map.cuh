// Depth, with what it takes to turn two of its values into a tap weight.
#pragma once

#include "cuda/ptx/global.cuh"
#include "similarity_rules.h"

namespace daconv {

template <typename T>
struct DepthMap {
  const T* values = nullptr;
  const T* alpha_tensor = nullptr;
  T alpha_value = 0, missing = 0;

  DepthMap() = default;
  explicit DepthMap(const SimilarityArgs& args)
      : values(static_cast<const T*>(args.depth)),
        alpha_tensor(static_cast<const T*>(args.alpha_tensor)),
        alpha_value(static_cast<T>(args.alpha)),
        missing(static_cast<T>(args.missing)) {}

  DACONV_DEVICE T alpha() const {
    return ptx::load_if(alpha_tensor != nullptr, alpha_tensor, alpha_value);
  }

  // As stored: pass it through known() once it is needed, so that the load has time to land.
  DACONV_DEVICE T load(bool inside, int pixel) const {
    return ptx::load_if(inside, ptx::advanced(values, pixel), missing);
  }
  DACONV_DEVICE T known(T value) const { return known_or_nan(value, missing); }
};

}  // namespace daconv
