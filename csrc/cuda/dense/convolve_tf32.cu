#include "cuda/dense/convolve.cuh"

namespace daconv {

void launch_convolve_tf32(const Gpu& gpu, int tile, const ConvParams& params) {
  launch_convolve_as<float>(gpu, tile, params);
}

}  // namespace daconv
