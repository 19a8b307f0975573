// PyTorch's thread pool.
#pragma once

#include <cstdint>
#include <functional>

namespace daconv::cpu {

// Calls `work(begin, end)` on ranges that cover [0, count). `cost` is roughly the number of
// operations for one item, and keeps small jobs on the calling thread. An exception from any
// thread is rethrown here.
void parallel_ranges(int64_t count, int64_t cost,
                     const std::function<void(int64_t, int64_t)>& work);

}  // namespace daconv::cpu
