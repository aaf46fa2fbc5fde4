// The graph that a net's layer functions build for one ProgramKey, before any pass has run on it.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/bindings.h"
#include "compiler/loss_divisors.h"
#include "compiler/program_key.h"
#include "graph/ops/check_indices.h"
#include "graph/ops/random.h"
#include "layers/layer.h"

namespace lockstep::inline compiler {

struct NetInfo;

// A top of a layer, as a value of the graph.
struct Blob {
  bool is_partial() const { return value && info(value).placement == Placement::Partial; }

  std::string name;
  Value value;  // Empty if the program leaves its layer out, and the caller does not give it.
  float loss_weight = 0;
  std::optional<MetricCounts> metric;
  Value divisor;  // If it is a mean over ranks: the count of all ranks.
  std::optional<LabelMix> mix;
  int layer = -1;
  int top = -1;              // Its index among the net's tops.
  Index metrics_offset = 0;  // If it is a partial output: its place in the StepMetrics.
};

// A kept value that is appended to a dataset of an HDF5 file after each pass.
struct Sink {
  int layer;
  std::string file;
  std::string dataset;
  Value value;
};

// A place where labels are checked. A fault names one by its number, which counts from 1.
struct LabelSite {
  int layer;
  Index limit;
  std::optional<int> ignored;
  std::string blob;  // Empty unless the labels are a bottom.
};

struct ForwardGraph {
  explicit ForwardGraph(int ranks);

  // The key of the sampler's cache, which has token ids and so 32 bits.
  static constexpr StateKey kHistory{-1, 0};

  Value declare_cache(StateKey key, const Shape& shape);
  // Declares an array that the caller fills with this rank's data.
  Value declare_input(const Field& field);
  // Declares the array that the caller fills for a top.
  Value give(int top, const GivenTop& form);
  void add_to_loss(Value term) { loss = loss ? loss + term : term; }
  // The array that the caller fills for a given top, or for the top of an Input layer.
  Value filled_by_caller(int top) const {
    return given.contains(top) ? given.at(top) : inputs.at(tops[top].name);
  }
  // The fault site of an input's cast. It is negative, so that the label sites have the same
  // numbers in all of a net's programs.
  static int input_site(int top) { return -1 - top; }
  // These read what `faults.detail` holds after a fault. One without a label site is an input's.
  const LabelSite* label_site_of(std::span<const float> detail) const;
  std::string input_fault_text(std::span<const float> detail) const;

  Graph graph;
  std::vector<Blob> tops;             // Those of all layers, in order.
  std::map<std::string, Blob> blobs;  // The last top of each name.
  std::vector<Blob> outputs;          // The tops that no layer reads, sorted by name.
  Value loss;                         // This rank's part of it.
  Index metrics_floats = 0;           // The size of its StepMetrics.

  // The arrays that are filled from outside the graph.
  std::map<std::string, Value> inputs;  // In the caller's type and layout.
  std::map<int, Value> image_edits;     // By top, for the inputs that are packed images.
  std::map<int, Value> given;           // By top.
  std::map<int, Values> data_fields;    // By data layer.
  Values parameters;                    // In the order of the ParameterTable.
  std::map<StateKey, Value> states;
  std::map<StateKey, Value> caches;
  std::optional<DecodingStep> step;

  std::map<MeanSite, Value> counts;  // This rank's count in each mean_over_ranks.
  std::vector<Sink> sinks;
  FaultRecord faults;
  std::vector<LabelSite> label_sites;
  Values packed_row;              // The TokenFields, if the net packs texts.
  std::set<int> follow_examples;  // The layers that have asked where the row's examples lie.
  std::optional<BatchPart> batch;
  Index batch_size = 0;  // As the first data layer gives it.
};

// Runs the layer functions of a net that has been through infer_shapes.
std::unique_ptr<ForwardGraph> build_forward_graph(const NetInfo& net, const ProgramKey& key,
                                                  const Bindings& bindings = {});

// By data layer.
using Datasets = std::map<int, std::shared_ptr<Dataset>>;

// Runs the layer functions for the first time, and adds to `net` what they declare: parameters,
// data sets and host layers. A data layer that is in `opened` does not open its set again.
std::unique_ptr<ForwardGraph> declare_layers(NetInfo& net, const ProgramKey& key,
                                             const Datasets& opened);

}  // namespace lockstep::inline compiler
