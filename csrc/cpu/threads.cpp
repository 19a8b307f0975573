#include "cpu/threads.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <exception>
#include <mutex>

namespace daconv::cpu {

void parallel_ranges(int64_t count, int64_t cost,
                     const std::function<void(int64_t, int64_t)>& work) {
  constexpr int64_t kCostPerThread = 32768;
  // The stable ABI would replace an exception by a message that only says the call failed.
  std::exception_ptr failure;
  std::mutex failure_lock;
  const int64_t grain = std::max<int64_t>(1, kCostPerThread / std::max<int64_t>(cost, 1));
  torch::stable::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
    try {
      work(begin, end);
    } catch (...) {
      const std::lock_guard<std::mutex> guard(failure_lock);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace daconv::cpu
