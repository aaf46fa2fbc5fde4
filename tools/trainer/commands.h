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

void train_command(const Invocation& call);
void test_command(const Invocation& call);
void time_command(const Invocation& call);
void check_command(const Invocation& call);
void doctor_command(const Invocation& call);
void device_query_command(const Invocation& call);

// `request` with --gpu or --cpu laid over it.
DeviceRequest with_device_flags(DeviceRequest request);

// --solver, with --set and --set_layer.
SolverConfig solver_from_flags();
// --level and --stage.
proto::NetState state_from_flags();
std::vector<std::string> weights_from_flags();
int iterations_from_flags();

// The net of --model, or the training net of --solver, with --weights. As in Caffe, that of --model
// runs on the CPU unless there is --gpu.
class FlagNet {
 public:
  FlagNet(ProcessGroup& world, proto::Phase default_phase, bool needs_device,
          NetSettings settings = {});

  const std::optional<SolverConfig>& solver() const { return solver_; }
  const Context& context() const { return context_; }
  Executor& executor() { return executor_; }
  Net& net() { return net_; }

 private:
  std::optional<SolverConfig> solver_;
  std::optional<NetDescription> model_;  // With the layers of all phases.
  NetDescription description_;
  Context context_;
  Executor executor_;
  Net net_;
};

}  // namespace lockstep::inline trainer
