// 128 bits that stand for the contents of an input, whatever its name, place or date.
#pragma once

#include <array>
#include <compare>
#include <cstdint>

#include "data/encoded_dataset.h"

namespace lockstep::predictor {

// A row is reused for any input that has its fingerprint, so a CRC would not do: among 100,000
// inputs, two would probably share one.
struct InputFingerprint {
  auto operator<=>(const InputFingerprint&) const = default;

  std::array<std::uint64_t, 2> words{};  // Zeros match no input.
};

// Done markers store fingerprints, so this function must never change.
InputFingerprint fingerprint_of(const EncodedSample& sample);

}  // namespace lockstep::predictor
