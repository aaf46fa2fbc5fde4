// The passes that take a net's forward graph to one that is ready to run, in their order.
#pragma once

#include <vector>

#include "device/problems.h"
#include "graph/graph.h"
#include "graph/ops/store.h"

namespace lockstep::inline graph {

// Drops the nodes that no effect depends on.
void prune(Graph& graph);

// Writes attention out in other ops, wherever the device has no routine for it.
void compose_attention(Graph& graph, const std::function<bool(AttentionProblem)>& has_routine);

// Moves the scale, bias, residual sum and ReLU that follow a batch norm or a product into it.
// `is_half` says whether the precision will be. Optional.
void fuse(Graph& graph, bool is_half);

// Moves a batch norm with fixed statistics into the convolution before it. Optional.
void fold_norms(Graph& graph);

struct Seed {
  Value value;
  Value gradient;
};

struct GradientStore {
  Value value;
  Value destination;
  StoreMode mode = StoreMode::Assign;
};

// Appends the backward pass. Each wanted gradient is stored as soon as it is complete.
void differentiate(Graph& graph, const std::vector<Seed>& seeds,
                   const std::vector<GradientStore>& wanted);

// Has all-reduces that do not depend on one another go as one. Optional.
void merge_collectives(Graph& graph);

// Keeps a bit for each element of a ReLU's result, where backward needs no more of it. Optional.
void mask_relus(Graph& graph);

// Gives products narrow operands and results, and lets the ops between them keep that type.
// `is_native` says whether the device can multiply such arrays.
void choose_precision(Graph& graph, DataType narrow, bool is_native);

// Joins element-wise nodes two by two, where the first one's result has no other reader. Optional.
void pair_elementwise(Graph& graph);

// Has the backward pass compute most of the values that it needs again, and so keep fewer.
// Optional.
void recompute(Graph& graph);

struct Bucket {
  Value slice;     // Of the gradient arena.
  Values members;  // The values that lie in it.
  std::string name;
  DataType travels_as = DataType::Float32;
  std::function<void()> update;  // If given, it appends nodes that write to these slices:
  Values updated;
};

// Starts each bucket's all-reduce, in order, right after the last write to it. Its update follows
// that, and the last read of its weights.
void schedule_buckets(Graph& graph, const std::vector<Bucket>& buckets);

// Gives each value a layout, and inserts a copy where an op needs another. With `propagate`, an op
// that takes any layout follows its operands; otherwise it gives Caffe's.
void choose_layouts(Graph& graph, bool propagate);

}  // namespace lockstep::inline graph
