// The families of GPU kernels.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "params.h"

namespace daconv {

enum class Family : std::uint8_t { kStem, kDepthwise, kSm90, kSm80, kGather, kBand };

// What the GPU can run, given the architectures that were compiled in.
struct Capabilities {
  bool sm80, sm90;
};

constexpr int kStemChannels = 4;

std::string name_of(Family family);
std::vector<std::string> family_names();

// For tests and benchmarks: prefer this family wherever it can serve, in every thread.
void force_family(const std::optional<std::string>& name);
std::optional<Family> forced_family();

}  // namespace daconv
