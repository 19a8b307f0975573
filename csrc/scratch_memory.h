// Scratch memory, without a torch header.
#pragma once

#include <cstdint>
#include <memory>

namespace daconv {

constexpr int kOnHost = -1;

// From PyTorch's allocator for the GPU with this index, or for the host. It is aligned to a cache
// line, shows in the profiler, and stays safe for work already queued on the current stream.
std::shared_ptr<void> allocate_bytes(int64_t bytes, int gpu);

// For tests: fills new results and scratch memory on the CPU with NaN. Returns the former setting.
bool poison_host_memory(bool enabled);

}  // namespace daconv
