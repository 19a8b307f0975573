#include "cuda/dense/convolve.cuh"

namespace daconv {

void launch_convolve_float16(const Gpu& gpu, int tile, const ConvParams& params) {
  launch_convolve_as<Half>(gpu, tile, params);
}

}  // namespace daconv
