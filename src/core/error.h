// Raising a user's mistake, and saying where it is.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/error.h"
#include "lockstep/shape.h"

namespace lockstep::inline core {

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Runs `body`, and puts `place` in front of the message of any Error from it.
template <class Body>
decltype(auto) at(std::string_view place, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

// The remedy for a mistyped name: ` Did you mean "x"?` if one of `known` is near, a list of them
// if they are few, and otherwise nothing.
std::string suggestion(std::string_view typed, std::vector<std::string> known);

// "1 rank", "2 ranks".
std::string counted(Index count, std::string_view noun);

}  // namespace lockstep::inline core

template <>
struct fmt::formatter<lockstep::Shape> : formatter<string_view> {
  auto format(const lockstep::Shape& shape, format_context& context) const {
    return formatter<string_view>::format(lockstep::to_string(shape), context);
  }
};
