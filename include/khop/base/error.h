// The engine's exceptions. Python raises the ones of the same names.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace khop {

struct IndexError : std::out_of_range {
  using std::out_of_range::out_of_range;
};
struct ValueError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};
struct MemoryError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class Error, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(join(parts...));
}

// Throws a ValueError made of `parts` unless `holds`.
template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) fail<ValueError>(parts...);
}

}  // namespace khop
