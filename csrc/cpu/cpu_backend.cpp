#include "backend.h"
namespace daconv {
const Backend& cpu_backend() {
  static Backend b{};
  return b;
}
}  // namespace daconv
