// The producer threads' weighing of a tile's taps, one group of taps at a time. A group's loads are
// sent off while the group before it is stored.
#pragma once

#include "cuda/mma/engines.cuh"
#include "cuda/taps/weigher.cuh"

namespace daconv {

// It does nothing unless kWanted.
template <typename T, int kPixels, int kThreads, bool kWanted>
class TileWeigher {
 public:
  DACONV_DEVICE TileWeigher(const Weigher& weigher, const Sweep& sweep, const Phases& phases,
                            int first_pixel)
      : weigher_(weigher), phases_(phases) {
    for_each(1, [&](int /*tap*/, int round) {
      const Position at = sweep.locate(first_pixel + pixel_of(round));
      pixels_[round] = weigher.pixel(at);
      own_[round] = weigher.load_own(phases, at);
    });
  }

  DACONV_DEVICE void load(int row, int column, int taps) {
    for_each(taps, [&](int tap, int round) {
      values_[tap][round] = weigher_.load(pixels_[round], weigher_.tap(phases_, row, column + tap));
    });
  }

  DACONV_DEVICE void weigh(int taps) {
    for_each(taps, [&](int tap, int round) {
      const float weight = weigher_.weight(own_[round], values_[tap][round]);
      factors_[tap][round] = factor_word<T>(weight, weight);
    });
  }

  // As (tap, pixel), with each quad's two pixels in the order of its rows.
  DACONV_DEVICE void store(uint32_t to, int taps) const {
    for_each(taps, [&](int tap, int round) {
      const int pixel = pixel_of(round);
      if ((round + 1) * kThreads > kPixels && pixel >= kPixels) return;
      ptx::store<kWordBytes>(to + (tap * kPixels + (pixel ^ pixel / 8 % 2)) * kWordBytes,
                             factors_[tap][round]);
    });
  }

 private:
  static constexpr int kRounds = ceil_div(kPixels, kThreads);

  static DACONV_DEVICE int pixel_of(int round) { return round * kThreads + threadIdx.x; }

  template <typename Visit>
  DACONV_DEVICE void for_each(int taps, const Visit& visit) const {
#pragma unroll
    for (int tap = 0; tap < kStripTaps; ++tap) {
      if (tap >= (kWanted ? taps : 0)) break;
#pragma unroll
      for (int round = 0; round < kRounds; ++round) visit(tap, round);
    }
  }

  const Weigher& weigher_;
  const Phases& phases_;
  Weigher::Pixel pixels_[kRounds];
  float own_[kRounds], values_[kStripTaps][kRounds];
  uint32_t factors_[kStripTaps][kRounds];
};

}  // namespace daconv
