#include "graph/ops/store.h"

#include "graph/ops/strided.h"

namespace lockstep::inline graph {

void StoreOp::lower(Lowering& node) const {
  const Shape& shape = node.input(kDestination).shape();
  const View source(node.input(kSource), shape.rank());
  const View destination(node.input(kDestination));
  if (mode_ == StoreMode::Accumulate) {
    launch_elementwise(node, Function::Add, shape, {source, destination}, destination);
  } else if (source.start.address != destination.start.address) {
    launch_elementwise(node, Function::Copy, shape, {source}, destination);
  }
}

void store(Value source, Value destination, StoreMode mode) {
  source.graph().add(std::make_shared<StoreOp>(mode), {source, destination},
                     std::vector<ValueInfo>());
}

Value keep(Value x) {
  const Value copy = x.graph().declare({.shape = x.shape(), .storage = Storage::Persistent});
  store(x, copy);
  return copy;
}

}  // namespace lockstep::inline graph
