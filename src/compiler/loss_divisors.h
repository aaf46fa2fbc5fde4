// The divisors of a net's losses, counted over all passes of an iteration.
//
// Passes may differ in their samples, or in how many labels they ignore, so the mean of their means
// is not the loss of the large batch. Nor can the summed gradient be corrected afterwards, since
// each loss has a count of its own. So an iteration takes its batches twice. Its counting passes
// compute nothing but the counts, and its real passes divide by their sums.
#pragma once

#include <map>
#include <set>

#include "graph/graph.h"

namespace lockstep::inline compiler {

struct ForwardGraph;
struct NetInfo;

// A layer, and which of its calls of mean_over_ranks.
using MeanSite = std::pair<int, int>;

class LossDivisors {
 public:
  LossDivisors() = default;
  // Takes the losses whose labels come from data layers, unless all passes count the same anyway.
  explicit LossDivisors(const NetInfo& net);

  bool empty() const { return counts_.empty(); }
  // The size of the array on the device in which the counts add up.
  Index floats() const { return floats_; }
  bool has(MeanSite site) const { return counts_.contains(site); }
  bool has_loss(int layer) const;
  // Whether a counting pass builds this layer, if only for the shapes of its tops.
  bool needs_layer(int layer) const { return needed_layers_.contains(layer); }

  // Returns the count of all ranks and passes, as a value beside `own`: this rank's count in one
  // pass.
  Value count_like(Value own, MeanSite site, float* sums) const;

  // Turns a forward graph into that of a counting pass. The inputs that it does not read get no
  // memory, so their addresses are null.
  void reduce_to_counting(ForwardGraph& source, float* sums) const;

 private:
  struct Count {
    Index offset;
    Shape shape;
  };

  std::map<MeanSite, Count> counts_;
  std::set<int> needed_layers_;
  Index floats_ = 0;
};

// Whether the layer takes a mean, and divides by a count that the labels' values give.
bool counts_labels(const NetInfo& net, int layer);

}  // namespace lockstep::inline compiler
