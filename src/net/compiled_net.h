// One program of a net, and access by name to the blobs that it keeps.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "net/completion.h"
#include "runtime/program.h"

namespace lockstep::inline net {

struct Output {
  std::string name;
  Tensor value;  // A loss or a metric is that of all ranks; anything else is this rank's.
  float loss_weight;
  std::vector<float> divisors;  // Of a mean's elements, after a forward pass.
  std::vector<float> counts;    // Those of a MetricCounts.
};

class CompiledNet : public std::enable_shared_from_this<CompiledNet> {
 public:
  CompiledNet(NetParts& net, const Request& request, const Updater* updater, Executor& executor);

  const Request& request() const { return request_; }
  const Program& program() const { return *program_; }
  const NetGraph& source() const { return source_; }
  const MemoryPlan& memory() const { return memory_; }
  Index activation_bytes() const { return memory_.persistent_bytes + memory_.scratch_bytes; }
  // Asks the libraries, which takes about as long as compiling.
  std::array<Index, kStreamCount> workspace_bytes() const;

  // Of a blob that was requested.
  Value kept(const std::string& name) const { return named_.blobs.at(name); }
  Value kept_gradient(const std::string& name) const { return named_.gradients.at(name); }

  // All of these take or give Caffe's order, and wait for the device.
  void set_input(const std::string& name, const Tensor& values);
  void set_gradient(const std::string& name, const Tensor& values);
  Tensor blob(const std::string& name) const;
  Tensor gradient(const std::string& name) const;
  std::vector<Output> outputs(std::span<const float> report) const;
  // For a part of a net. Waits for the device, and throws Error if this rank met a bad label.
  void raise_own_faults() const;

 private:
  Target target() const;
  Program::NamesOf layer_names() const;
  void write(const NamedValues::ByName& values, const std::string& name, const Tensor& contents);
  Tensor read(const NamedValues::ByName& values, const std::string& name) const;

  NetParts& net_;
  Executor& executor_;
  Request request_;
  NetGraph source_;
  NamedValues named_;
  MemoryPlan memory_;
  std::optional<Program> program_;
};

}  // namespace lockstep::inline net
