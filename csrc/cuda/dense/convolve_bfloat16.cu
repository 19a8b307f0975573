#include "cuda/dense/convolve.cuh"

namespace daconv {

void launch_convolve_bfloat16(const Gpu& gpu, int tile, const ConvParams& params) {
  launch_convolve_as<BFloat16>(gpu, tile, params);
}

}  // namespace daconv
