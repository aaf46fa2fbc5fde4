// The flags that several commands share, and the solver or net that they describe.
#include <gflags/gflags.h>

#include "compiler/rewrites.h"
#include "net/class_names.h"
#include "program.h"
#include "solver/log_lines.h"
#include "trainer/commands.h"

DEFINE_string(solver, "", "the solver's prototxt");
DEFINE_string(model, "", "the net's prototxt");
DEFINE_string(weights, "", "the weights to load, such as a.caffemodel,b.safetensors");
DEFINE_string(set, "", "fields that replace the solver's, such as 'max_iter: 9 base_lr: .1'");
DEFINE_string(set_layer, "",
              "fields for layers, by name or type: 'BN: bn_param { frozen: true }; ...'");
DEFINE_string(gpu, "", "the GPUs of the ranks, such as 0,1, or all; replaces device_id");
DEFINE_bool(cpu, false, "run on the CPU, whatever the solver says");
DEFINE_string(phase, "", "TRAIN or TEST, for --model");
DEFINE_int32(level, 0, "the level that selects layers");
DEFINE_string(stage, "", "the stages that select layers, such as a,b");
DEFINE_int32(iterations, 50,
             "how many batches to test or time; 0 tests each sample once, as is the default for "
             "class folders");

namespace lockstep::inline trainer {
namespace {

std::optional<SolverConfig> optional_solver() {
  if (FLAGS_solver.empty() == FLAGS_model.empty()) fail("give either --model or --solver.");
  if (!FLAGS_model.empty() && !FLAGS_set.empty())
    fail("--set changes a solver. For a net, use --set_layer.");
  if (FLAGS_model.empty() && !FLAGS_phase.empty())
    fail("--phase is for --model. With --solver, the net is the solver's training net.");
  return FLAGS_model.empty() ? std::optional(solver_from_flags()) : std::nullopt;
}

NetDescription model_from_flags() {
  const LayerChanges changes(FLAGS_set_layer);
  NetDescription net = read_net(FLAGS_model);
  changes.check_against({net});
  return changes.applied_to(std::move(net));
}

NetDescription in_flagged_state(const NetDescription& net, proto::Phase phase) {
  if (!FLAGS_phase.empty() && !proto::Phase_Parse(FLAGS_phase, &phase)) {
    fail("--phase is TRAIN or TEST, not \"{}\".", FLAGS_phase);
  }
  return select_layers(net, phase, state_from_flags());
}

}  // namespace

DeviceRequest with_device_flags(DeviceRequest request) {
  return device_from_flags(FLAGS_cpu, FLAGS_gpu, std::move(request));
}

SolverConfig solver_from_flags() {
  if (FLAGS_solver.empty()) fail("give --solver the solver's prototxt. --help shows the usage.");
  return SolverConfig(FLAGS_solver, FLAGS_set, FLAGS_set_layer);
}

proto::NetState state_from_flags() {
  proto::NetState state;
  if (flag_is_given("level")) state.set_level(FLAGS_level);
  for (const std::string& stage : comma_list(FLAGS_stage)) state.add_stage(stage);
  return state;
}

std::vector<std::string> weights_from_flags() { return comma_list(FLAGS_weights); }

int iterations_from_flags() {
  if (FLAGS_iterations < 1) fail("--iterations must be at least 1.");
  return FLAGS_iterations;
}

NetArguments::NetArguments(proto::Phase default_phase)
    : solver(optional_solver()),
      model(solver ? std::nullopt : std::optional(model_from_flags())),
      net(solver ? solver->training_net(state_from_flags())
                 : in_flagged_state(*model, default_phase)) {}

DeviceRequest NetArguments::device() const {
  return with_device_flags(solver ? solver->device_request()
                                  : DeviceRequest{.mode = DeviceRequest::Mode::Cpu});
}

NetSetup NetArguments::setup(const Context& context, const NetSetup& base) const {
  return solver ? solver->net_setup(context.world.size(), proto::TRAIN, base) : base;
}

void load_net(Net& net, const NetArguments& arguments) {
  net.initialize();
  if (arguments.model) assume_training_classes(net, *arguments.model);
  for (const std::string& path : weights_from_flags()) {
    log_loaded_layers(path, load_weights(path, {&net}));
    require_same_weights(net.world(), path);
  }
}

}  // namespace lockstep::inline trainer
