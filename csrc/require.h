// Error messages. Nothing is formatted unless a check fails.
#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace daconv {

template <typename Part>
void append(std::ostream& text, const Part& part) {
  text << part;
}

template <typename Part>
  requires std::is_same_v<typename Part::value_type, int64_t>
void append(std::ostream& text, const Part& sizes) {
  text << '(';
  for (size_t i = 0; i < sizes.size(); ++i) text << (i > 0 ? ", " : "") << sizes[i];
  text << ')';
}

template <typename... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (append(text, parts), ...);
  return text.str();
}

// Raises ValueError in Python.
template <typename... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) throw std::invalid_argument(join("daconv: ", message...));
}

}  // namespace daconv
