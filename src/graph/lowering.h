// A node, as its op sees it once memory is planned: addresses to work on and a device to plan for.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/device.h"
#include "distributed/process_group.h"
#include "graph/graph.h"
#include "kernels/kernel.h"

namespace lockstep::inline graph {

// What a program is compiled for.
struct Target {
  Device& device;
  ProcessGroup& group;
  Precision precision;
  bool deterministic;
  const PassScalars* pass;  // In device memory.
  Tuning tuning = Tuning::Heuristic;
  PackedWeights* packed = nullptr;  // Given if the weights never change.
  bool fuses = false;               // Whether a single op may have a fusion as its kernel.
};

// An array in device memory.
struct DeviceTensor {
  const ValueInfo& info;
  void* address;

  const Shape& shape() const { return info.shape; }
  float* floats() const;
  // For an array of FP32, BF16 or FP16 numbers, and no other.
  TypedPointer numbers() const;
  double* doubles() const { return static_cast<double*>(address); }
};

// The positions and the channels of a channels-last array.
inline Domain by_channel(const Shape& shape) { return {shape[0] * shape.count(2), shape[1]}; }

class Lowering {
 public:
  Lowering(const Target& target, const Graph& graph, const Node& node,
           std::span<void* const> addresses, std::string name)
      : target_(target),
        graph_(graph),
        node_(node),
        addresses_(addresses),
        name_(std::move(name)) {}

  const Target& target() const { return target_; }
  // The precision of a convolution or matrix product that has this array.
  Precision precision_of(const DeviceTensor& array) const {
    const bool may_be_wide = node_.op->takes_mixed_types() && !node_.origin.is_precise &&
                             target_.device.supports_mixed_types(storage_of(target_.precision));
    const bool is_as_wanted = may_be_wide || array.info.type == storage_of(target_.precision);
    return is_as_wanted ? target_.precision : Precision::Fp32;
  }
  // Whether such a product has 16 bits, and this array has 32.
  bool is_wide(const DeviceTensor& array) const {
    return array.info.type != storage_of(target_.precision) &&
           precision_of(array) == target_.precision;
  }
  // The array's type, if it has 16 bits in a graph that computes in FP32.
  std::optional<DataType> narrow_type(const DeviceTensor& array) const {
    const bool is_narrow = is_half(array.info.type) && !is_half(storage_of(target_.precision));
    return is_narrow ? std::optional(array.info.type) : std::nullopt;
  }
  // The cache of packed weights, or null unless the array holds weights that never change.
  PackedWeights* packed_copies_of(const DeviceTensor& array) const {
    return array.info.storage == Storage::External ? target_.packed : nullptr;
  }

  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  DeviceTensor input(int i) const { return tensor(node_.inputs[i]); }
  DeviceTensor output(int i = 0) const { return tensor(node_.outputs[i]); }
  DeviceTensor tensor(ValueId id) const { return {graph_[id], addresses_[id]}; }

  void call(std::unique_ptr<Routine> routine) { routines_.push_back(std::move(routine)); }
  void launch(const Kernel& kernel, Domain domain) {
    call(target_.device.plan(KernelCall{kernel, domain}));
  }

  // Plans a collective, and names both it and the node: "the all-reduce of the loss" for the
  // `operation` "all-reduce" and the `subject` "the loss". An empty subject is the node's layer.
  void exchange(Collective collective, const std::string& operation, const std::string& subject) {
    const bool is_backward = subject.empty() && node_.origin.backward;
    collective.name = name_ = (is_backward ? "the backward " : "the ") + operation + " of " +
                              (subject.empty() ? '"' + name_ + '"' : subject);
    call(target_.group.plan(collective));
  }

  // Returns the routines of another node, whose work is a part of this one's.
  std::vector<std::unique_ptr<Routine>> lower_part(const Node& part) const;

  // For messages and traces.
  const std::string& name() const { return name_; }
  std::vector<std::unique_ptr<Routine>> take_routines() { return std::move(routines_); }

 private:
  const Target& target_;
  const Graph& graph_;
  const Node& node_;
  std::span<void* const> addresses_;
  std::string name_;
  std::vector<std::unique_ptr<Routine>> routines_;
};

void launch_clear(Lowering& node, const DeviceTensor& array);
void launch_copy(Lowering& node, void* destination, const void* source, Index bytes);

}  // namespace lockstep::inline graph
