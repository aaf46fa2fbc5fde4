// A solver file with the command line laid over it, checked, and the nets that it names.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "distributed/context.h"
#include "formats/caffe/layer_changes.h"
#include "net/net.h"
#include "proto/solver.pb.h"

namespace lockstep::inline solver {

struct TestPlan {
  NetDescription net;
  std::optional<int> iterations;  // Unset: each sample once.
};

class SolverConfig {
 public:
  // `changes` is prototxt, whose fields replace those of the file.
  explicit SolverConfig(const std::string& path, const std::string& changes = "",
                        const std::string& layer_changes = "");

  const proto::SolverParameter& fields() const { return fields_; }
  const proto::SolverParameter* operator->() const { return &fields_; }

  // "solver.prototxt:7", or "--set".
  std::string place(const std::string& field, int index = 0) const;
  // Unless `holds`, throws Error at the field's place.
  void require(bool holds, const std::string& field, std::string_view message) const;

  // `extra` is merged into the net's state.
  NetDescription training_net(const proto::NetState& extra = {}) const;
  std::vector<TestPlan> test_plans() const;

  // Lays the batch, the precision and the passes that the solver asks for over `setup`.
  NetSetup net_setup(int ranks, proto::Phase phase, NetSetup setup) const;
  DeviceRequest device_request() const;
  std::string snapshot_prefix() const;
  void set_snapshot_format(proto::SolverParameter::SnapshotFormat format) {
    fields_.set_snapshot_format(format);
  }

 private:
  const FieldLocations& locations_of(const std::string& field) const;
  NetDescription net_in_file(const std::string& field, const std::string& path,
                             int index = 0) const;
  NetDescription net_inline(const std::string& field, const proto::NetParameter& net,
                            int index = 0) const;
  NetDescription shared_net() const;
  NetDescription whole_training_net() const;
  std::vector<NetDescription> listed_test_nets() const;
  NetDescription in_state(NetDescription net, proto::Phase phase,
                          const proto::NetState& state) const;
  void check() const;

  proto::SolverParameter fields_;
  proto::SolverParameter changes_;
  FieldLocations in_file_;
  FieldLocations in_changes_;
  LayerChanges layer_changes_;
};

}  // namespace lockstep::inline solver
