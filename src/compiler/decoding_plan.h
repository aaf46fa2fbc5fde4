// A language model as it will decode, before any of its weights is read.
#pragma once

#include "compiler/stages.h"

namespace lockstep::inline compiler {

struct DecodingPlan {
  // Its input is one row of StepShape's usual number of tokens, and its output the logits.
  InferencePlan net;
  Index vocabulary = 0;
  Index max_length = 0;                 // As far as the net limits it.
  std::vector<Index> cached_per_token;  // By layer: the elements of its keys and values.
  BlobNames inner_blobs;                // These cannot pass from one stage to the next.
};

// `net` has been through select_layers. Throws Error unless it is a causal language model that
// this many tensor-parallel ranks can share.
DecodingPlan plan_decoding(NetDescription net, int tensor_ranks);

}  // namespace lockstep::inline compiler
