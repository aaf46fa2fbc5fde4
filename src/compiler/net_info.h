// What a net is: its description, and all that follows from that without a device.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/forward_graph.h"
#include "compiler/host_gradient.h"
#include "compiler/options.h"
#include "compiler/parameter_table.h"
#include "data/reading_plan.h"

namespace lockstep::inline compiler {

struct OpenDataset {
  std::shared_ptr<Dataset> dataset;
  ReadingPlan plan;         // Its cursor stands at the start of the run.
  std::vector<int> paired;  // The layers that are read together with it. See paired_sources.h.
};

// A layer that overwrites a blob in place gives a second top of the same name.
struct TopInfo {
  bool is_read_in(LayerRange range) const;
  // Whether the range takes it from an earlier layer.
  bool enters(LayerRange range) const { return layer < range.first && is_read_in(range); }

  std::string name;
  int layer;
  bool is_input;
  // By Caffe's rule: something is trained before it, or force_backward is set.
  bool needs_gradient;
  std::vector<int> readers;
};

// infer_shapes makes one, and nothing changes it afterwards. It owns no device memory, and no array
// in proportion to the net's weights, so any net can be examined on any machine. The data sets and
// host layers that it points to are live objects, since only they know their own shapes.
struct NetInfo {
  // The graph for the shapes that the description gives.
  const ForwardGraph& forward() const { return *graph; }
  LayerRange all_layers() const { return {0, static_cast<int>(description.layers.size())}; }
  // The indices of the tops of this name. Throws Error if there is none.
  const std::vector<int>& tops_named(const std::string& name) const;

  // The samples of a full batch, over all ranks.
  Index global_batch() const;
  // The size of the first data set, if there is one.
  std::optional<Index> epoch_size() const;
  // Whether a data layer's images may differ in size from pass to pass.
  bool shapes_vary() const;
  // Null unless its data layer packs texts.
  std::shared_ptr<const Packing> packing() const;
  // Whether an iteration may have several passes.
  bool accumulates() const { return options.iter_size > 1 || packing(); }
  // How many batches the data layers keep in the host's memory, for the losses' divisors.
  int batches_kept() const { return divisors.empty() ? 0 : options.iter_size; }
  // Whether a layer runs on the host and only brings samples, so that its forward can run ahead.
  bool is_host_data_layer(int layer) const;

  NetDescription description;
  NetOptions options;

  // What the layers have declared.
  ParameterTable parameters;
  std::map<int, OpenDataset> datasets;             // By layer.
  std::map<int, std::shared_ptr<HostStep>> hosts;  // By layer.
  // For each layer's n-th gather: this rank's shape and number of samples in a full batch.
  std::map<std::pair<int, int>, std::pair<Shape, Index>> gathered;
  std::shared_ptr<const ForwardGraph> graph;
  LossDivisors divisors;

  // How the layers are connected.
  std::vector<TopInfo> tops;
  std::map<std::string, std::vector<int>> by_name;
  std::vector<std::vector<int>> bottoms_of;   // By layer: indices of tops.
  std::vector<std::vector<int>> tops_of;      // By layer: indices of tops.
  std::vector<std::vector<bool>> propagates;  // By layer: whether each bottom gets a gradient.
};

// `description` has been through select_layers. Throws Error if the layers do not fit together.
NetInfo infer_shapes(NetDescription description, const NetOptions& options = {});

// Completes a net whose description and options are set, for the shapes of `key`. Unlike
// infer_shapes, it does not look for the cause of an Error.
void connect_layers(NetInfo& net, const ProgramKey& key = {}, const Datasets& opened = {});

// The same net with another seed. It has the same data sets and host layers.
NetInfo reseeded(const NetInfo& net, RandomKey key);

}  // namespace lockstep::inline compiler
