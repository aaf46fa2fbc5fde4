// 128 bits that stand for the contents of an input, whatever its name, place or date.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string_view>

namespace lockstep::predictor {

// A row is reused for any input that has its fingerprint, so a CRC would not do: among 100,000
// inputs, two would probably share one.
struct Fingerprint {
  auto operator<=>(const Fingerprint&) const = default;

  std::array<std::uint64_t, 2> words{};  // Zeros match no input.
};

// SipHash-1-3 of `bytes`, with `before` as the key. Receipts store these, so it must never change.
Fingerprint extend_fingerprint(const Fingerprint& before, std::string_view bytes);

}  // namespace lockstep::predictor
