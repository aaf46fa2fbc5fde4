// Takes a net's forward graph to that of one program: with the report, the backward pass and the
// update that the request calls for, and through all passes.
#pragma once

#include <map>
#include <string>

#include "net/net_graph.h"
#include "net/updater.h"

namespace lockstep::inline net {

// Names an entry of NetGraph::tops, whose own names repeat where a layer works in place.
inline std::string top_key(std::size_t index) { return fmt::format("top #{}", index); }

// Those that last from pass to pass, so that the caller can read or fill them.
struct NamedValues {
  using ByName = std::map<std::string, Value>;

  ByName blobs;
  ByName gradients;
  ByName fed_gradients;
  ByName divisors;  // Of the outputs that are means, in a forward pass.
  ByName counts;    // Of those that are other metrics.
};

// `updater` is only for Work::Update.
NamedValues complete(NetGraph& source, const NetParts& net, const Request& request,
                     const Updater* updater, const Executor& executor);

}  // namespace lockstep::inline net
