// Depth, with what it takes to turn two of its values into a tap weight.
#pragma once

#include "params.h"

namespace daconv {

template <typename T>
struct DepthMap {
  const T* values = nullptr;
  const T* alpha_tensor = nullptr;
  T alpha = 0, missing = 0;

  DepthMap() = default;
  explicit DepthMap(const SimilarityArgs& args)
      : values(static_cast<const T*>(args.depth)),
        alpha_tensor(static_cast<const T*>(args.alpha_tensor)),
        alpha(static_cast<T>(args.alpha)),
        missing(static_cast<T>(args.missing)) {}
};

}  // namespace daconv
