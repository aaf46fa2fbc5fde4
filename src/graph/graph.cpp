#include "graph/graph.h"

#include <algorithm>
#include <bit>

#include "core/error.h"

namespace lockstep::inline graph {

const Shape& Value::shape() const { return info(*this).shape; }

bool Node::has_effect() const {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (op->modifies(i)) return true;
  }
  return false;
}

Values Graph::values(const std::vector<ValueId>& ids) {
  Values result;
  for (const ValueId id : ids) result.push_back(value(id));
  return result;
}

Value Graph::declare(ValueInfo info) {
  values_.push_back(std::move(info));
  return value(value_count() - 1);
}

Value Graph::external(float* address, Shape shape, Layout layout) {
  return declare({.shape = std::move(shape),
                  .layout = layout,
                  .storage = Storage::External,
                  .address = address});
}

Value Graph::constant(Tensor contents) {
  if (std::ssize(contents.values) != contents.shape.count()) {
    fail("a constant of {} needs {}, but has {}.", contents.shape,
         counted(contents.shape.count(), "number"), contents.values.size());
  }
  return declare({.shape = std::move(contents.shape),
                  .storage = Storage::Persistent,
                  .contents = std::move(contents.values)});
}

Value Graph::scalar(float number) {
  const auto [known, is_new] = scalars_.try_emplace(std::bit_cast<std::uint32_t>(number));
  if (is_new) known->second = constant(Tensor({}, number)).id();
  return value(known->second);
}

Value Graph::filled(const Shape& shape, float number) { return broadcast(scalar(number), shape); }

Values Graph::add(std::shared_ptr<const Op> op, const Values& inputs,
                  std::vector<ValueInfo> outputs) {
  Node node{.op = std::move(op), .origin = origin};
  for (const Value input : inputs) node.inputs.push_back(input.id());
  const bool is_replicated = std::ranges::all_of(inputs, &ValueInfo::is_replicated, info);
  for (ValueInfo& output : outputs) {
    if (!is_replicated) output.placement = Placement::Sharded;
    node.outputs.push_back(declare(std::move(output)).id());
  }
  nodes.push_back(std::move(node));
  return values(nodes.back().outputs);
}

Value Graph::add(std::shared_ptr<const Op> op, const Values& inputs, Shape output) {
  return add(std::move(op), inputs, std::vector{ValueInfo{.shape = std::move(output)}}).front();
}

Value constant(Value beside, Tensor contents) {
  return beside.graph().constant(std::move(contents));
}

}  // namespace lockstep::inline graph
