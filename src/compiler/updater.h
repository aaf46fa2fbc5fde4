// The weight update, as a net's programs see it.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline compiler {

class Updater : public AbstractBase {
 public:
  // Whether a part can be updated before the other gradients are known.
  virtual bool works_by_parts() const = 0;
  // The loss's gradient: 1, or else its scale.
  virtual Value seed(Graph& graph) const = 0;
  // The arrays that the update of the trainable floats [first, end) writes, and that layers read.
  virtual Values updated_weights(Graph& graph, Index first, Index end) const = 0;
  // Appends the update of those floats, which are whole parameters.
  virtual void add_update(Graph& graph, Index first, Index end) const = 0;
  // Appends what follows all parts.
  virtual void add_ending(Graph& graph) const = 0;
};

}  // namespace lockstep::inline compiler
