// Follows the samples of a batch through a net's layers, and finds where they are first mixed.
#pragma once

#include <optional>
#include <vector>

#include "compiler/net_info.h"
#include "graph/sample_layout.h"

namespace lockstep::inline compiler {

class SampleTrace {
 public:
  // The net has a global batch, or else one Input.
  // `resized` is the same net for a batch of another size, if there is one. Only it can show a size
  // that the file fixes, and that happens to fit this batch.
  SampleTrace(const NetInfo& net, const ForwardGraph* resized);

  SampleLayout of(Value value) const;
  // It is mixed unless its first axis has the samples in order, or it depends on no sample.
  SampleLayout of_rows(const Blob& blob) const;

 private:
  LayerTraits traits(int layer) const;
  Value bottom(int layer, int index) const;
  bool is_users_code(int layer) const;

  void trace_layer(int layer);
  std::optional<SampleLayout> declared_layout(int layer, int index) const;
  SampleLayout of_data(int layer, Value top) const;
  SampleLayout of_host_top(int layer, const Blob& top) const;
  SampleLayout of_random(int layer, Value numbers) const;
  void trace_node(const Node& node);
  bool follows_batch(int top) const;
  bool counts_samples(int top) const;
  bool divisors_follow_batch(int layer) const;

  const NetInfo& net_;
  const ForwardGraph& graph_;
  const ForwardGraph* resized_;
  Index samples_;
  Index resized_samples_;
  bool is_time_major_ = false;   // Whether the user's code gives a recurrent layer its streams.
  std::vector<bool> from_user_;  // By layer: whether it depends on what the user's code gives.
  std::vector<std::optional<SampleLayout>> layouts_;  // By value.
};

}  // namespace lockstep::inline compiler
