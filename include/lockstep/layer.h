// Writing a layer: a function from its settings and bottoms to a few ops.
//
//   Values normalize(LayerContext& layer) {
//     const Value x = layer.bottom(0);
//     return {x / sqrt(sum(square(x), axes_from(1, x)))};
//   }
//   register_layer("Normalize", normalize);
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "lockstep/error.h"
#include "lockstep/ops.h"

namespace lockstep {

// A layer's function is called again for each new input shape. It must ask for the same parameters
// each time, and on every rank.
class LayerContext {
 public:
  virtual bool training() const = 0;
  virtual const Values& bottoms() const = 0;
  virtual int top_count() const = 0;
  Value bottom(int index) const;

  // The value of this name in `custom_param { name: ... value: ... }`.
  virtual std::optional<std::string> setting(const std::string& name) const = 0;

  // The layer's next learnable blob. The filler is prototxt, such as `type: "xavier"`.
  virtual Value parameter(const Shape& shape, const std::string& filler) = 0;

  // Fresh numbers in [0, 1) on each pass. A sample gets the same ones on whichever rank it is.
  virtual Value uniform(const Shape& shape) = 0;

  // These two turn this rank's totals into a result for all ranks, such as a loss. Return it as a
  // top, unchanged.
  //
  // The sum of all ranks' totals over the sum of their counts, which is taken to be at least 1.
  // In a loss, a count that follows from the data alone also spans the passes of iter_size.
  virtual Value mean_over_ranks(Value total, Operand count) = 0;
  // The sum of the totals with global_batch_size, and otherwise, as in Caffe, their mean.
  virtual Value sum_over_ranks(Value total) = 0;

 protected:
  ~LayerContext() = default;
};

// Returns the tops.
using LayerFunction = std::function<Values(LayerContext&)>;

// Call it before making any net. Throws Error if the type is taken.
void register_layer(const std::string& type, LayerFunction function);

}  // namespace lockstep
