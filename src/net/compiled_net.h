// One program of a net, and access to the tops that it takes and keeps.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "compiler/step_metrics.h"
#include "runtime/program.h"

namespace lockstep::inline net {

// An array in the memory of the host or the device. A null pointer means all zeros.
struct TensorRef {
  // The result owns the values.
  static TensorRef holding(Tensor tensor);
  // The values must outlive the result's use.
  static TensorRef viewing(const Shape& shape, const float* values) {
    return {shape, {Buffer(), values}};
  }
  static TensorRef viewing(const Field& field, const void* values) {
    return {field.shape, {Buffer(), values}, field.type, field.layout};
  }

  Field field() const { return {shape, type, layout}; }
  // Whether it has floats in Caffe's order, as all that a program gives back does.
  bool is_plain_floats() const { return field() == Field{shape}; }
  // For plain floats. Waits for the device.
  Tensor download(Executor& executor) const;

  Shape shape;
  std::shared_ptr<const void> values;
  DataType type = DataType::Float32;
  Layout layout = Layout::Plain;
};

struct Output {
  std::string name;
  Tensor value;  // A loss or a metric is that of all ranks; anything else is this rank's.
  float loss_weight;
  std::vector<float> divisors;  // After a forward pass: what each element of a mean was divided by.
  std::vector<float> counts;    // For a metric that has MetricCounts.
};

// The arrays that it hands out keep it alive, and hold what its last pass has left in them.
class CompiledNet : public std::enable_shared_from_this<CompiledNet> {
 public:
  CompiledNet(const NetInfo& net, ProgramKey key, CompiledGraph graph, Executor& executor,
              const Target& target);

  const ProgramKey& key() const { return key_; }
  const CompiledGraph& compiled() const { return graph_; }
  const ForwardGraph& forward() const { return *graph_.forward; }
  const Program& program() const { return program_; }

  // Of a persistent or external value. Null for an input that a counting pass does not read.
  float* address(Value value) const { return program_.address(value.id()); }
  TensorRef array(Value value) const {
    return {value.shape(), {shared_from_this(), address(value)}};
  }
  // The key must have asked for these.
  TensorRef top(int index) const { return array(graph_.kept.at(index)); }
  TensorRef gradient(int index) const { return array(graph_.kept_gradients.at(index)); }

  // Waits for the device.
  std::vector<Output> outputs(const StepMetrics& metrics) const;

 private:
  Executor& executor_;
  ProgramKey key_;
  CompiledGraph graph_;
  Program program_;
};

// Names the steps of a net's programs, and the places of their errors.
Program::NamesOf layer_names(const NetDescription& net);

}  // namespace lockstep::inline net
