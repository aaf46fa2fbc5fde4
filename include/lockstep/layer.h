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

  // Returns the value that `custom_param { name: ... value: ... }` gives this name, if any.
  virtual std::optional<std::string> setting(const std::string& name) const = 0;

  // Declares and returns the layer's next learnable blob. `filler` is prototxt, such as `type:
  // "xavier"`.
  virtual Value parameter(const Shape& shape, const std::string& filler) = 0;

  // Fresh random numbers in [0, 1) on each pass. A sample gets the same numbers on any rank.
  virtual Value uniform(const Shape& shape) = 0;

  // Returns the sum of all ranks' totals, divided by the sum of their counts or by 1 if that is
  // smaller. In a loss, a count that depends on the data alone also spans the passes of iter_size.
  // The layer must return the result unchanged, as a top.
  virtual Value mean_over_ranks(Value total, Operand count) = 0;
  // Returns the sum of all ranks' totals if the solver has global_batch_size, and otherwise, as in
  // Caffe, their mean. The layer must return the result unchanged, as a top.
  virtual Value sum_over_ranks(Value total) = 0;

 protected:
  ~LayerContext() = default;
};

// Returns the tops.
using LayerFunction = std::function<Values(LayerContext&)>;

// Call it before making any net. Throws Error if the type is taken.
void register_layer(const std::string& type, LayerFunction function);

}  // namespace lockstep
