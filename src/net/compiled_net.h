// One program of a net, and access by name to the blobs that it keeps.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/passes/passes.h"
#include "net/net_graph.h"
#include "net/updater.h"
#include "runtime/program.h"

namespace lockstep {

// Names an entry of NetGraph::tops, whose own names repeat where a layer works in place.
inline std::string top_key(std::size_t index) { return fmt::format("top #{}", index); }

struct Output {
  Tensor shown() const { return summary != nullptr ? summary(value) : value; }

  std::string name;
  Tensor value;  // A loss or a metric is that of all ranks; anything else is this rank's.
  float loss_weight;
  Summary summary;
  std::vector<float> divisors;  // Of a mean's elements, in a net that takes whole epochs.
};

// The number of floats in this net's report.
Index report_size(const NetGraph& net);

class CompiledNet : public std::enable_shared_from_this<CompiledNet> {
 public:
  CompiledNet(NetParts& net, const Request& request, const Updater* updater, Executor& executor);

  const Request& request() const { return request_; }
  const Program& program() const { return *program_; }
  const NetGraph& source() const { return source_; }
  const MemoryPlan& memory() const { return memory_; }
  Index activation_bytes() const { return memory_.lasting_bytes + memory_.scratch_bytes; }
  // Asks the libraries, which takes about as long as compiling.
  std::array<Index, kLanes> workspace_bytes() const;

  // Of a blob that was requested.
  Value kept(const std::string& name) const { return kept_.at(name); }
  Value kept_gradient(const std::string& name) const { return kept_gradients_.at(name); }

  // All of these take or give Caffe's order, and wait for the device.
  void set_input(const std::string& name, const Tensor& values);
  void set_gradient(const std::string& name, const Tensor& values);
  Tensor blob(const std::string& name) const;
  Tensor gradient(const std::string& name) const;
  std::vector<Output> outputs(std::span<const float> report) const;
  // For a part of a net. Waits for the device, and throws Error if this rank met a bad label.
  void raise_own_faults() const;

 private:
  using Named = std::map<std::string, Value>;

  void keep_for_part(const NetPart& part);
  void add_part_backward(const NetPart& part);
  Values add_report(const Request& request);
  std::vector<Bucket> add_backward(const Values& report_entries);
  void run_passes(const Values& report_entries);
  bool fuses_attention(AttentionProblem problem) const;
  Target target() const;
  Program::NamesOf layer_names() const;
  void write(const Named& values, const std::string& name, const Tensor& contents);
  Tensor read(const Named& values, const std::string& name) const;

  NetParts& net_;
  Executor& executor_;
  Request request_;
  const Updater* updater_;
  NetGraph source_;
  Named kept_;
  Named kept_gradients_;
  Named fed_gradients_;
  Named divisors_;
  MemoryPlan memory_;
  std::optional<Program> program_;
};

}  // namespace lockstep
