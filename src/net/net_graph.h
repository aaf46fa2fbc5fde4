// Runs a net's layer functions, which gives its forward graph.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/portable.h"
#include "data/reading_plan.h"
#include "formats/caffe/net_file.h"
#include "graph/graph.h"
#include "graph/ops/check_indices.h"
#include "graph/ops/random.h"
#include "net/loss_divisors.h"
#include "net/parameter_store.h"
#include "net/settings.h"

namespace lockstep::inline net {

struct HostStep;

struct OpenSource {
  std::shared_ptr<Dataset> source;
  ReadingPlan plan;         // Its cursor stands at the start of the run.
  std::vector<int> paired;  // As paired_layers gives them. One feed, the first's, serves them all.
};

// What outlasts any one graph of a net. The first graph adds the parameters and opens the sources.
struct NetParts {
  bool shapes_vary() const {
    return std::ranges::any_of(sources,
                               [](const auto& open) { return open.second.plan.shapes_vary; });
  }

  // This rank's part of so many samples.
  Part part_of(Index count) const {
    return holds_whole_batch ? Part(count, 0, 1) : Part(count, rank, ranks);
  }

  NetDescription description;
  NetSettings settings;
  int rank;
  int ranks;
  ParameterStore parameters;
  std::map<int, OpenSource> sources;  // By layer.
  // For each layer's n-th gather: the shape and the samples that this rank had at first.
  std::map<std::pair<int, int>, std::pair<Shape, Index>> gathered;
  std::map<int, std::shared_ptr<HostStep>> hosts;  // By layer.
  LossDivisors divisors;
  std::map<int, OpenSource> reused_sources;  // The next graph plans anew how these are read.
  bool holds_whole_batch = false;            // For a graph that is only traced, and never run.
};

struct Blob {
  std::string name;
  Value value;
  float loss_weight = 0;
  bool is_share = false;  // Whether the true value is the sum of this over the ranks.
  std::optional<MetricCounts> metric;
  Value divisor;  // Of a share that is a mean: the count of all ranks.
  std::optional<LabelMix> mix;
  int layer = -1;
};

// A kept value that is appended to a dataset after each pass.
struct Sink {
  int layer;
  std::string file;
  std::string dataset;
  Value value;
  bool per_rank;
};

// A place where labels are checked. They are numbered from 1.
struct LabelSite {
  int layer;
  Index limit;
  std::optional<int> ignored;
  std::string blob;  // Empty unless the labels are a bottom.
};

struct NetGraph {
  NetGraph(NetParts& net, const Request& request);

  // The last top of this name. Throws Error if there is none.
  Value blob(const std::string& name) const;
  // Declares the array that the caller fills for a top.
  Value give(int top, const GivenTop& form);
  // The message for what `faults.detail` holds after a fault.
  std::string fault_text(const NetDescription& net, std::span<const float> detail) const;

  Graph graph;
  std::map<std::string, Blob> blobs;
  std::vector<Blob> tops;  // Of all layers, in order.
  std::map<std::string, Value> inputs;
  std::map<int, Value> given;                   // By top.
  std::map<std::pair<int, int>, Value> states;  // Each layer's n-th, which a pass leaves the next.
  std::vector<Blob> outputs;                    // The tops that no layer reads, by name.
  Value loss;                                   // This rank's share.
  Values parameters;                 // As in ParameterStore::all(). Their addresses are not set.
  std::map<MeanSite, Value> counts;  // This rank's count of each mean_over_ranks.
  std::map<int, Values> source_fields;
  std::vector<Sink> sinks;
  FaultRecord faults;
  std::vector<LabelSite> label_sites;
  std::optional<BatchPart> batch;
  Index batch_size = 0;  // As the first source's layer gives it.
};

// The number of floats in this net's report.
Index report_size(const NetGraph& net);

}  // namespace lockstep::inline net
