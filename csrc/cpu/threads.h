// Tasks on PyTorch's thread pool.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace daconv::cpu {

// How many threads are worth starting for about this many multiply-adds.
int threads_for(double multiply_adds);

// Whether this many tasks keep all the threads busy until close to the end.
inline bool enough_tasks(int64_t tasks, int threads) {
  constexpr int64_t kTasksPerThread = 4;
  return threads == 1 || tasks >= kTasksPerThread * threads;
}

// One thread's view of the tasks. It claims runs of neighbours, which get shorter towards the end.
class Tasks {
 public:
  Tasks(std::atomic<int64_t>& claimed, int64_t count, int threads)
      : claimed_(claimed), count_(count), threads_(threads) {}

  bool next();
  int64_t index() const { return index_; }

 private:
  std::atomic<int64_t>& claimed_;
  int64_t count_, threads_;
  int64_t index_ = 0, end_ = 0;
};

// Calls `work` once on each thread, which sets up its scratch memory and then takes tasks until
// none is left. An exception from any thread is rethrown here.
void share_tasks(int64_t count, int threads, const std::function<void(Tasks&)>& work);

}  // namespace daconv::cpu
