// The divisors of a net's losses, counted over all `iter_size` passes of an iteration.
//
// Passes may differ in their samples, or in how many labels they ignore, so the mean of their means
// is not the loss of the large batch. Nor can the summed gradient be corrected afterwards, since
// each loss has a count of its own. So an iteration takes its batches twice. Its counting passes
// compute nothing but the counts, and its real passes divide by their sums.
#pragma once

#include <map>
#include <set>

#include "graph/graph.h"
#include "runtime/executor.h"

namespace lockstep::inline net {

struct NetGraph;
struct NetParts;

// A layer, and which of its calls of mean_over_ranks.
using MeanSite = std::pair<int, int>;

class LossDivisors {
 public:
  LossDivisors() = default;
  // Takes the losses whose labels come from data layers, unless all passes count the same anyway.
  LossDivisors(const NetParts& net, const NetGraph& outline, Executor& executor);

  bool empty() const { return counts_.empty(); }
  bool has(MeanSite site) const { return counts_.contains(site); }
  bool has_loss(int layer) const;
  // Whether a counting pass builds this layer, if only for the shapes of its tops.
  bool needs_layer(int layer) const { return needed_layers_.contains(layer); }

  // The count of all ranks and passes, in the graph of `own`, which is one rank's in one pass.
  Value count_like(Value own, MeanSite site) const;

  // Makes a forward graph that of a counting pass. The inputs that it does not read get no memory,
  // so their addresses are null.
  void reduce_to_counting(NetGraph& source) const;

 private:
  struct Count {
    Index offset;
    Shape shape;
  };

  std::map<MeanSite, Count> counts_;
  std::set<int> needed_layers_;
  Index floats_ = 0;
  Buffer sums_;
};

// Whether a layer runs on the host, and only brings samples. Its forward can then run ahead.
bool is_host_data_layer(const NetParts& net, int layer);

}  // namespace lockstep::inline net
