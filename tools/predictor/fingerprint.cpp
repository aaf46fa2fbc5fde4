#include "predictor/fingerprint.h"

#include <bit>
#include <cstring>

namespace lockstep::predictor {
namespace {

// The names and constants are those of Aumasson and Bernstein's paper, for 128 bits of output.
struct SipState {
  void round() {
    v0 += v1;
    v2 += v3;
    v1 = std::rotl(v1, 13) ^ v0;
    v3 = std::rotl(v3, 16) ^ v2;
    v2 += v1;
    v0 = std::rotl(v0, 32) + v3;
    v1 = std::rotl(v1, 17) ^ v2;
    v3 = std::rotl(v3, 21) ^ v0;
    v2 = std::rotl(v2, 32);
  }

  void absorb(std::uint64_t word) {
    v3 ^= word;
    round();
    v0 ^= word;
  }

  std::uint64_t squeeze() {
    for (int i = 0; i < 3; ++i) round();
    return v0 ^ v1 ^ v2 ^ v3;
  }

  std::uint64_t v0, v1, v2, v3;
};

// SipHash-1-3 of `bytes`, with `before` as the key.
InputFingerprint extend_fingerprint(const InputFingerprint& before, std::string_view bytes) {
  static_assert(std::endian::native == std::endian::little);
  const auto [k0, k1] = before.words;
  SipState state{k0 ^ 0x736f6d6570736575, k1 ^ 0x646f72616e646f6d ^ 0xee, k0 ^ 0x6c7967656e657261,
                 k1 ^ 0x7465646279746573};
  std::uint64_t last = std::uint64_t{bytes.size()} << 56;
  for (std::uint64_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    state.absorb(word);
  }
  bytes.copy(reinterpret_cast<char*>(&last), bytes.size());
  state.absorb(last);

  state.v2 ^= 0xee;
  const std::uint64_t first = state.squeeze();
  state.v1 ^= 0xdd;
  return {{first, state.squeeze()}};
}

}  // namespace

InputFingerprint fingerprint_of(const EncodedSample& sample) {
  InputFingerprint all = extend_fingerprint({}, sample.kind);
  for (const std::string& piece : sample.pieces) all = extend_fingerprint(all, piece);
  return all;
}

}  // namespace lockstep::predictor
