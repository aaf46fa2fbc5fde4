// The passes that turn a net's forward graph into one that is ready to run, in the order in which
// they run. A pass that is marked optional only saves time or memory.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "device/problems.h"
#include "graph/graph.h"
#include "graph/ops/store.h"

namespace lockstep::inline graph {

// Removes dead code: nodes that no store or other side effect depends on.
void prune(Graph& graph);

// Replaces attention by simpler ops, wherever the device has no routine for it. If the routine
// `needs_masks`, it makes them of the key ranges.
void compose_attention(Graph& graph, const std::function<bool(AttentionProblem)>& has_routine,
                       bool needs_masks);

// Moves the scale and the shift that follow a batch norm into that op. Optional.
void absorb_scales(Graph& graph);

// Moves the bias, residual sum and ReLU that follow a product into that op. `is_half` says whether
// the graph will run in half precision. Optional.
void absorb_epilogues(Graph& graph, bool is_half);

// Moves a batch norm with fixed statistics into the convolution before it. Optional.
void fold_norms(Graph& graph);

// Makes one op of a matrix product of many classes and the log-likelihood that alone reads it. That
// op holds the logits of one chunk of rows at a time. Optional.
void fuse_linear_cross_entropy(Graph& graph, Index pitch_multiple);

// Gives each convolution with fewer than `multiple` input channels a multiple of that many. The
// copies of its input and its weights have this type. Optional.
void deepen_convolutions(Graph& graph, Index multiple, DataType type);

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

// Lets the backward sweep of each linear cross-entropy give the log-likelihoods too, where it does
// not depend on them, and drops the gradients that nothing reads. Optional.
void merge_sweeps(Graph& graph);

// Adds the gradient of a lookup straight to the other gradients of a table that is tied. Optional.
void add_picks_in_place(Graph& graph);

// Merges all-reduces that do not depend on one another into one. Optional.
void merge_collectives(Graph& graph);

// Replaces a ReLU's result by a bit mask, where the backward pass needs only its signs. Optional.
void mask_relus(Graph& graph);

// The arrays that a device's 16-bit products take.
enum class ProductArrays {
  Wide,   // Only FP32, so the graph rounds the operands and widens them again.
  Half,   // Only 16 bits.
  Mixed,  // Either type, for each array.
};

// Gives products operands and results of the type `half`, and lets the ops between them keep it.
void choose_precision(Graph& graph, DataType half, ProductArrays arrays);

// Writes each CompositeOp out in other ops.
void decompose(Graph& graph);

// Activation checkpointing: the backward pass recomputes most of the values that it needs, so that
// fewer are kept. If there are `blocks`, by layer, it recomputes nothing across two. Optional.
void recompute(Graph& graph, std::span<const int> blocks = {});

// The backward pass also recomputes the results of maps, wherever that needs at most half as much
// of what would not be kept anyway. Optional.
void recompute_maps(Graph& graph);

// For a graph that computes in FP32: widens weights that are stored in 16 bits for each reader.
// Where `product_widens`, a matrix product of so many rows takes its right factor as it is.
void widen_weights(Graph& graph, const std::function<bool(DataType, Index rows)>& product_widens);

struct Bucket {
  Value gradients;  // A slice of the gradient arena, or the whole gradient of a sharded parameter.
  Values members;   // The values that lie in `gradients`.
  std::string name;
  DataType travels_as = DataType::Float32;
  Storage travels_in = Storage::Temporary;  // If that is another type.
  Value share;                              // Of a sharded parameter: its slice of the arena.
  bool accumulates = false;                 // Whether the passes of an iteration add up in `share`.
  std::function<void()> update;             // If set, appends the nodes that write to `updated`.
  Values updated;
};

// Starts each bucket's exchange, in order, right after the last write to the bucket. That is an
// all-reduce in the last pass, or for a sharded parameter a reduce-scatter in each. The bucket's
// update comes after both that exchange and the last read of its weights.
void schedule_buckets(Graph& graph, const std::vector<Bucket>& buckets);

struct ShardedWeights {
  // For the external values whose address has only this rank's share: the room of that share.
  std::map<ValueId, Index> rooms;
  std::vector<int> blocks;  // By layer.
};

// Gathers the sharded weights of each block, in both directions, while the block before it runs.
// If the graph `recomputes`, backward gathers all that forward reads, since the ranks' batches may
// differ and with them what they recompute. So nothing may be pruned afterwards.
void gather_weights(Graph& graph, const ShardedWeights& sharded, bool recomputes);

// Gives each value a layout, and inserts a copy where an op needs another layout. With `propagate`,
// an op that accepts any layout follows its operands; otherwise its result is in Caffe's order.
void choose_layouts(Graph& graph, bool propagate);

// Makes one kernel of each group of connected maps and reductions, and recomputes cheap values in
// place of storing them. On the CPU, a group may join the product before it. Optional.
void fuse(Graph& graph, bool is_gpu);

}  // namespace lockstep::inline graph
