#include "data/sample_stream.h"

namespace lockstep::inline data {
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

Index ClassBalance::draw(RandomKey draw_key) const {
  const auto words = draw_key.words(0, 0);
  const std::vector<Index>& own = samples[below(std::ssize(samples), words[0])];
  return own[below(std::ssize(own), words[1])];
}

Index SampleOrder::sample_at(Index position) const {
  if (balance) return balance->draw(balance->key.with(position));
  const auto within = [&](Index count, Index place) {
    return shuffle ? permuted(place % count, count, shuffle->with(place / count)) : place % count;
  };
  if (!quota) return within(size, position);
  // In whole millionths, so that 0.7 of 10 is 7.
  constexpr Index kMillion = 1'000'000;
  const Index share = std::llround(double{quota->share} * kMillion);
  const auto taken = [&](Index end) {
    return end / kMillion * share + end % kMillion * share / kMillion;
  };
  if (taken(position + 1) > taken(position)) return within(quota->count, taken(position));
  return quota->count + within(size - quota->count, position - taken(position));
}

Index SampleOrder::any_like(Index index, RandomKey key) const {
  if (balance) return balance->draw(key);
  const Index split = quota ? quota->count : 0;
  const std::uint32_t word = key.words(0, 0)[0];
  return index < split ? below(split, word) : split + below(size - split, word);
}

std::vector<PackedPass> Packing::passes_of(Index position, Index examples) const {
  std::vector<Index> own(examples);
  for (Index i = 0; i < examples; ++i) own[i] = lengths[order.sample_at(position + i)];
  return pack_examples(own, limits, ranks);
}

const std::vector<PackedPass>& BatchCursor::passes() const {
  if (cached_passes.empty()) cached_passes = packing->passes_of(position, next_size());
  return cached_passes;
}

void BatchCursor::advance() {
  if (packing) tokens += next_pass().tokens;
  if (ends_batch()) return seek(position + next_size());
  ++pass;
}

void BatchCursor::seek(Index first_sample) {
  position = first_sample;
  pass = 0;
  cached_passes.clear();
}

}  // namespace lockstep::inline data
