#include "family.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "require.h"

namespace daconv {
namespace {

// In the order of Family.
constexpr std::array<const char*, 6> kNames = {"stem", "depthwise", "sm90",
                                               "sm80", "gather",    "band"};
constexpr int kNotForced = -1;
std::atomic<int> forced{kNotForced};

}  // namespace

std::string name_of(Family family) { return kNames.at(std::to_underlying(family)); }

std::vector<std::string> family_names() { return {kNames.begin(), kNames.end()}; }

std::optional<Family> forced_family() {
  const int index = forced;
  if (index == kNotForced) return std::nullopt;
  return static_cast<Family>(index);
}

void force_family(const std::optional<std::string>& name) {
  const auto found = name ? std::ranges::find(kNames, *name) : kNames.end();
  require(!name || found != kNames.end(), "there is no kernel family named ", name.value_or(""));
  forced = name ? static_cast<int>(found - kNames.begin()) : kNotForced;
}

}  // namespace daconv
