// A mistake of the simulated program: something that a GPU forbids, or may get wrong.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace lockstep::simulator {

struct Fault : std::runtime_error {
  using runtime_error::runtime_error;
};

template <class... Arguments>
[[noreturn, gnu::cold]] void fault(fmt::format_string<Arguments...> format,
                                   Arguments&&... arguments) {
  throw Fault(fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
void require(bool holds, fmt::format_string<Arguments...> otherwise, Arguments&&... arguments) {
  if (!holds) fault(otherwise, std::forward<Arguments>(arguments)...);
}

}  // namespace lockstep::simulator
