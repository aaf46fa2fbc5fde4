#include "data/packing.h"

#include <algorithm>
#include <numeric>

#include "core/portable.h"

namespace lockstep::inline data {

Sample padding_tokens(Index count) {
  Sample row;
  for (const Field& field : token_fields(count)) row.add(field);
  std::fill_n(row.elements(kTokenLabels), count, -1.0F);
  return row;
}

// Each pass takes what still fits, from the longest example down, and gives it to the emptiest row.
// So the early passes are nearly full, and the last is even.
std::vector<PackedPass> pack_examples(std::span<const Index> lengths, PassLimits limits,
                                      int ranks) {
  constexpr Index kSizeMultiple = 16;
  const Index size_step = round_up(divide_up(limits.tokens, kPassSizes), kSizeMultiple);
  std::vector<Index> left(lengths.size());
  std::iota(left.begin(), left.end(), 0);
  std::ranges::stable_sort(left, std::greater(), [&](Index example) { return lengths[example]; });

  std::vector<PackedPass> passes;
  while (!left.empty()) {
    PackedPass& pass = passes.emplace_back();
    pass.examples.resize(ranks);
    std::vector<Index> used(ranks);  // A row that may take no more examples counts as full.
    for (const Index example : std::exchange(left, {})) {
      const auto rank = std::ranges::min_element(used) - used.begin();
      if (used[rank] + lengths[example] > limits.tokens) {
        left.push_back(example);
        continue;
      }
      pass.examples[rank].push_back(example);
      pass.tokens += lengths[example];
      pass.size = std::max(pass.size, used[rank] += lengths[example]);
      if (std::ssize(pass.examples[rank]) == limits.examples) used[rank] = limits.tokens;
    }
    pass.size = std::min(round_up(pass.size, size_step), limits.tokens);
  }
  return passes;
}

}  // namespace lockstep::inline data
