// Refuses a net in which a sample's result depends on the samples that share its batch, where that
// batch is an accident: a rank's part of a global batch, or the inputs that the predictor took
// next.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "net/net_graph.h"

namespace lockstep::inline net {

// The net's graph for this rank. If a rank's part of a global batch does not fit a layer because
// that layer mixes samples, the error says so.
NetGraph make_outline(NetParts& net, Executor& executor);

// With a global batch on several ranks, throws Error if one rank would compute something else.
void require_rank_invariance(const NetParts& net, const NetGraph& outline, Executor& executor);

// Throws Error unless each of `outputs` has the rows of the samples in order, and those depend on
// their own sample alone. `net_for` gives a net of one Input for a number of samples, and
// `own_samples` is the number that its file has.
void require_independent_rows(const std::function<NetDescription(Index)>& net_for,
                              const std::vector<std::string>& outputs, Index samples,
                              Index own_samples);

}  // namespace lockstep::inline net
