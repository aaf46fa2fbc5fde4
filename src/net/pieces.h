// Moving a large array through the host in pieces, so that the host never holds a copy of it.
#pragma once

#include <algorithm>

#include "lockstep/shape.h"

namespace lockstep::inline net {

inline constexpr Index kPieceFloats = 1 << 18;

// Calls `body(first, count)` for runs of about 1 MiB of floats, each a multiple of `unit`.
void for_each_piece(Index floats, Index unit, const auto& body) {
  const Index most = std::max<Index>(kPieceFloats / unit, 1) * unit;
  for (Index first = 0; first < floats; first += most) body(first, std::min(most, floats - first));
}

}  // namespace lockstep::inline net
