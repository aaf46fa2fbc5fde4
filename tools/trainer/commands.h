// The commands of `trainer`, and what they make of the flags that they share.
#pragma once

#include <optional>

#include "distributed/context.h"
#include "net/net.h"
#include "program.h"
#include "solver/config.h"

namespace lockstep::inline trainer {

// Catches signals, and returns the solver's collective_timeout if that can be read.
std::optional<double> prepare_to_train();

void train_command(const ProgramCall& call);
void test_command(const ProgramCall& call);
void time_command(const ProgramCall& call);
void check_command(const ProgramCall& call);
void doctor_command(const ProgramCall& call);
void device_query_command(const ProgramCall& call);

// `request` with --gpu or --cpu laid over it.
DeviceRequest with_device_flags(DeviceRequest request);

// --solver, with --set and --set_layer.
SolverConfig solver_from_flags();
// --level and --stage.
proto::NetState state_from_flags();
std::vector<std::string> weights_from_flags();
int iterations_from_flags();

// The net of --model, or else the training net of --solver.
struct NetArguments {
  explicit NetArguments(proto::Phase default_phase);

  // As in Caffe, the net of --model runs on the CPU unless there is --gpu.
  DeviceRequest device() const;
  // Lays the solver's fields over `base`, if there is a solver.
  NetSetup setup(const Context& context, const NetSetup& base) const;

  std::optional<SolverConfig> solver;
  std::optional<NetDescription> model;  // With the layers of all phases.
  NetDescription net;
};

// Gives a net its initial weights, and then those of --weights.
void load_net(Net& net, const NetArguments& arguments);

}  // namespace lockstep::inline trainer
