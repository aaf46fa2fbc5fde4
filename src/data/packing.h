// Packs a batch of examples of unequal lengths into passes, in each of which a rank has one row of
// tokens. Every rank knows all lengths, so each finds the same passes without an exchange.
#pragma once

#include <span>
#include <vector>

#include "data/sample.h"

namespace lockstep::inline data {

// The fields of an example, and of a row of them. Each has a float for each token.
enum TokenField {
  kTokenIds,
  kTokenLabels,     // -1 if the token is not scored, as padding is not.
  kTokenPositions,  // Within its example. Padding has 0.
  kTokenExamples,   // Its example's place in the batch of all ranks.
  kTokenFieldCount,
};

inline Fields token_fields(Index tokens) { return Fields(kTokenFieldCount, {{tokens}}); }

// A row of nothing but padding.
Sample padding_tokens(Index count);

// The most that a rank takes in one pass.
struct PassLimits {
  Index tokens;
  Index examples;
};

// A pass is cut to one of this many sizes, so that little of it is padding and few programs serve.
inline constexpr Index kPassSizes = 8;

struct PackedPass {
  Index size = 0;                            // The tokens of each rank's row, with the padding.
  Index tokens = 0;                          // Those of all ranks, without the padding.
  std::vector<std::vector<Index>> examples;  // By rank: their places in the batch. It may be none.
};

// No length may pass the limit.
std::vector<PackedPass> pack_examples(std::span<const Index> lengths, PassLimits limits, int ranks);

}  // namespace lockstep::inline data
