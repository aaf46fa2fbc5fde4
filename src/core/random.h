// Counter-based random numbers: a draw is a function of a key and a position, and of no state.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "core/portable.h"

namespace lockstep::inline core {

using RandomWords = std::array<std::uint32_t, 4>;

// Names one of many independent tables of random bits.
struct RandomKey {
  // The four words at a position of the table: Philox 4x32 with ten rounds (Salmon et al., 2011).
  LOCKSTEP_HOST_DEVICE RandomWords words(std::uint64_t row, std::uint64_t column) const {
    RandomWords state{low(column), high(column), low(row), high(row)};
    std::uint32_t first_key = low(bits);
    std::uint32_t second_key = high(bits);
    for (int round = 0; round < 10; ++round) {
      const std::uint64_t first = std::uint64_t{0xD2511F53} * state[0];
      const std::uint64_t second = std::uint64_t{0xCD9E8D57} * state[2];
      state = {high(second) ^ state[1] ^ first_key, low(second),
               high(first) ^ state[3] ^ second_key, low(first)};
      first_key += 0x9E3779B9;
      second_key += 0xBB67AE85;
    }
    return state;
  }

  // The key of a table for one purpose.
  RandomKey with(std::uint64_t purpose) const {
    const RandomWords drawn = words(~std::uint64_t{0}, purpose);
    return {std::uint64_t{drawn[0]} << 32 | drawn[1]};
  }

  RandomKey with(std::string_view purpose) const {
    RandomKey key = with(purpose.size());
    for (const unsigned char letter : purpose) key = key.with(letter);
    return key;
  }

  std::uint64_t bits = 0;

 private:
  LOCKSTEP_HOST_DEVICE static std::uint32_t low(std::uint64_t x) { return x & 0xFFFFFFFF; }
  LOCKSTEP_HOST_DEVICE static std::uint32_t high(std::uint64_t x) { return x >> 32; }
};

// In [0, 1).
LOCKSTEP_HOST_DEVICE float unit_interval(std::uint32_t word) {
  return static_cast<float>(word >> 8) * 0x1p-24F;
}

// In [0, bound), for a bound of at most 2^32.
LOCKSTEP_HOST_DEVICE Index below(Index bound, std::uint32_t word) {
  return static_cast<Index>((std::uint64_t{word} * static_cast<std::uint64_t>(bound)) >> 32);
}

struct Distribution {
  enum class Kind { Uniform, Gaussian, Bernoulli };

  static Distribution uniform(float least, float most) {
    return {Kind::Uniform, least, most - least};
  }
  static Distribution gaussian(float mean, float deviation) {
    return {Kind::Gaussian, mean, deviation};
  }
  // `value` with this probability, and otherwise 0.
  static Distribution bernoulli(float probability, float value) {
    return {Kind::Bernoulli, probability, value};
  }

  // The which-th of the four independent draws that `words` hold.
  LOCKSTEP_HOST_DEVICE float draw(const RandomWords& words, int which) const {
    if (kind == Kind::Uniform) return location + scale * unit_interval(words[which]);
    if (kind == Kind::Bernoulli) return unit_interval(words[which]) < location ? scale : 0;
    const float radius = sqrtf(-2 * logf(1 - unit_interval(words[which & 2])));
    const float angle = 6.2831853F * unit_interval(words[which | 1]);
    return location + scale * radius * ((which & 1) != 0 ? sinf(angle) : cosf(angle));
  }

  Kind kind;
  float location;
  float scale;
};

}  // namespace lockstep::inline core
