#include "data/sample_stream.h"

namespace lockstep {
namespace {

// A Feistel network permutes numbers of an even bit count; applying it until the result is in range
// permutes [0, size). No table is needed, so a run can resume anywhere in a set of any size.
Index permuted(Index index, Index size, RandomKey key) {
  constexpr int kRounds = 8;
  // Narrower halves would favour some permutations of a small set.
  constexpr int kLeastHalfBits = 3;
  const int bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size - 1)));
  const int half = std::max(kLeastHalfBits, (bits + 1) / 2);
  const Index mask = (Index{1} << half) - 1;
  do {
    for (int round = 0; round < kRounds; ++round) {
      const Index low = index & mask;
      index = low << half | (((index >> half) ^ key.words(round, low)[0]) & mask);
    }
  } while (index >= size);
  return index;
}

}  // namespace

Index SampleOrder::sample_at(Index position) const {
  const Index index = position % size;
  return shuffle ? permuted(index, size, shuffle->with(position / size)) : index;
}

}  // namespace lockstep
