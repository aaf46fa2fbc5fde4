// Integers on their way into a net, all of whose blobs hold floats.
#pragma once

#include <concepts>
#include <string>

#include "core/error.h"
#include "core/layout.h"

namespace lockstep::inline core {

// The message for an integer that no float equals.
std::string inexact_integer_text(std::integral auto number) {
  return fmt::format(
      "it holds {}, but a net takes floats, which count exactly only up to {}. Number ids from 0, "
      "and store measurements as floats.",
      number, kExactInFloat);
}

// Throws Error if no float equals `number`.
template <std::integral Integer>
float exact_float(Integer number) {
  const auto value = static_cast<float>(number);
  if (static_cast<long double>(value) == static_cast<long double>(number)) return value;
  throw Error(inexact_integer_text(number));
}

}  // namespace lockstep::inline core
