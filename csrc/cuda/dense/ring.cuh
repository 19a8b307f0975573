// A ring of stages in shared memory, which producers fill and consumers drain.
#pragma once

#include "cuda/ptx/barrier.cuh"

namespace daconv {

// Each thread keeps its own copy and walks every stage in order.
class Ring {
 public:
  DACONV_DEVICE Ring(uint32_t memory, int stage_bytes, int stages, uint32_t barriers)
      : memory_(once(memory)),
        barriers_(once(barriers)),
        stage_bytes_(stage_bytes),
        stages_(stages) {}

  // One thread for each stage does the work. A block-wide barrier has to follow.
  DACONV_DEVICE void init(int producer_threads, int consumer_warps) const {
    if (threadIdx.x >= stages_) return;
    const uint32_t own = barriers_ + threadIdx.x * kPairBytes;
    ptx::init_barrier(own, producer_threads);
    ptx::init_barrier(own + ptx::kBarrierBytes, consumer_warps * kWarp);
  }

  DACONV_DEVICE uint32_t data() const { return memory_ + stage_ * stage_bytes_; }
  DACONV_DEVICE uint32_t full() const { return barriers_ + stage_ * kPairBytes; }

  DACONV_DEVICE void wait_until_empty() const { ptx::wait(empty(), parity_ ^ 1); }
  DACONV_DEVICE void wait_until_full() const { ptx::wait(full(), parity_); }

  DACONV_DEVICE void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  // These are for a whole consumer warp. A stage that products are still reading is held instead
  // of released, until the warp has waited for them.
  DACONV_DEVICE void hold() {
    held_ = empty();
    advance();
  }
  DACONV_DEVICE void release_held() {
    // One lane could arrive for the warp, but that is no faster and racecheck cannot follow it.
    ptx::arrive_unless_null(held_);
    held_ = 0;
  }
  DACONV_DEVICE void release() {
    hold();
    release_held();
  }

 private:
  static constexpr int kPairBytes = 2 * ptx::kBarrierBytes;

  DACONV_DEVICE uint32_t empty() const { return full() + ptx::kBarrierBytes; }

  uint32_t memory_, barriers_;
  int stage_bytes_, stages_;
  uint32_t held_ = 0;
  int stage_ = 0;
  int parity_ = 0;
};

}  // namespace daconv
