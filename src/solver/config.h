// A solver file with the command line laid over it, checked, and the nets that it names.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cluster/rank.h"
#include "formats/net_file.h"
#include "proto/solver.pb.h"

namespace lockstep {

struct TestPlan {
  NetDescription net;
  std::optional<int> iterations;  // Unset: each sample once.
};

class SolverConfig {
 public:
  // `changes` is prototxt, whose fields replace those of the file.
  explicit SolverConfig(const std::string& path, const std::string& changes = "");

  const proto::SolverParameter& fields() const { return fields_; }
  const proto::SolverParameter* operator->() const { return &fields_; }

  // "solver.prototxt:7", or "--set".
  std::string place(const std::string& field, int index = 0) const;
  // Unless `holds`, throws Error at the field's place.
  void require(bool holds, const std::string& field, std::string_view message) const;

  // `extra` is merged into the net's state.
  NetDescription training_net(const proto::NetState& extra = {}) const;
  std::vector<TestPlan> test_plans() const;

  DeviceRequest device_request() const;
  std::string snapshot_prefix() const;

 private:
  const Locations& locations_of(const std::string& field) const;
  NetDescription net_in_file(const std::string& field, const std::string& path,
                             int index = 0) const;
  NetDescription net_inline(const std::string& field, const proto::NetParameter& net,
                            int index = 0) const;
  NetDescription shared_net() const;
  void check() const;

  proto::SolverParameter fields_;
  proto::SolverParameter changes_;
  Locations in_file_;
  Locations in_changes_;
};

}  // namespace lockstep
