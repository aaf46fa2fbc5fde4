// Refuses a net in which a sample's result depends on the samples that share its batch, where that
// batch is an accident: a rank's part of a global batch, or the inputs that the predictor took
// next.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/net_info.h"

namespace lockstep::inline compiler {

// For a net whose layers did not fit this rank's part of a global batch. Throws Error if they do
// fit the whole batch and a layer mixes its samples, since that is then the cause.
void blame_sample_mixing(const NetInfo& net);

// With a global batch on several ranks, throws Error if one rank would compute something else.
void require_rank_invariance(const NetInfo& net);

// For a net that decodes. Throws Error if a text's tokens would depend on the others of their row.
void require_separate_texts(const NetInfo& net);

// Throws Error unless each of `outputs` has the rows of the samples in order, and those depend on
// their own sample alone. `net_for` gives a net of one Input for a number of samples, and
// `own_samples` is the number that its file has.
void require_independent_rows(const std::function<NetDescription(Index)>& net_for,
                              const std::vector<std::string>& outputs, Index samples,
                              Index own_samples);

}  // namespace lockstep::inline compiler
