#include "cpu/threads.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <exception>
#include <mutex>

#include "cpu/simd/kernels.h"

namespace daconv::cpu {
namespace {

// Across a depth edge of 10 m, tap weights make subnormal products, and each later use of one takes
// an x86 processor over 100 cycles. They become zero while this lives.
struct FlushToZero {
#ifdef DACONV_X86
  FlushToZero() { _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON); }
  ~FlushToZero() { _MM_SET_FLUSH_ZERO_MODE(previous); }
  unsigned previous = _MM_GET_FLUSH_ZERO_MODE();
#endif
};

}  // namespace

int threads_for(double multiply_adds) {
  constexpr double kWorkPerThread = 5e5;
  const double available = torch::stable::get_num_threads();
  return static_cast<int>(std::clamp(multiply_adds / kWorkPerThread, 1.0, available));
}

bool Tasks::next() {
  if (++index_ < end_) return true;
  index_ = claimed_.load();
  do {
    if (index_ >= count_) return false;
    end_ = index_ + std::max<int64_t>(1, (count_ - index_) / (2 * threads_));
  } while (!claimed_.compare_exchange_weak(index_, end_));
  return true;
}

void share_tasks(int64_t count, int threads, const std::function<void(Tasks&)>& work) {
  // The stable ABI would replace an exception by a message that only says the call failed.
  std::exception_ptr failure;
  std::mutex failure_lock;
  std::atomic<int64_t> claimed{0};
  const int64_t workers = std::min<int64_t>(count, threads);
  torch::stable::parallel_for(0, workers, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    try {
      [[maybe_unused]] const FlushToZero mode;
      Tasks tasks(claimed, count, threads);
      work(tasks);
    } catch (...) {
      const std::lock_guard<std::mutex> guard(failure_lock);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace daconv::cpu
