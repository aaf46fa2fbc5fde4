// The two ops that generation adds to a net: attention through a cache, and the sampler.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

// The tokens of one step of decoding. They are a single row, whichever texts they belong to.
struct DecodingRow {
  Value tokens;       // 1 x tokens.
  Value positions;    // 1 x tokens: where each is in its own text.
  Value cache_rows;   // 1 x tokens. Padding has -1.
  Value last_tokens;  // For each text that gets a new token: where in the row it ends.
  Value sampling;     // The bytes of a SamplingRow for each of those texts.
};

// Adds the row's keys and values to a cache of 2 x groups x rows x head size, and lets each query
// attend to its own text there. A `window` of 0 reaches back to the start.
Value cached_attention(Value query, Value key, Value value, Value cache, const DecodingRow& row,
                       Index window);

// Chooses a token from each row of texts x vocabulary, or kNoToken. `history` is a cache that has
// the token of each row.
Value sample_tokens(Value logits, Value history, const DecodingRow& row);
// Whether sample_tokens() made this node. Its first input is then the logits.
bool is_sampler(const Node& node);

}  // namespace lockstep::inline graph
