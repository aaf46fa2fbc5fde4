// trainer: trains a net on one rank or, under mpirun, on many.
#include <fmt/ranges.h>

#include <map>

#include "core/error.h"
#include "program.h"
#include "trainer/commands.h"

namespace {

constexpr const char* kUsage = R"(usage: [mpirun -np N] trainer [COMMAND] FLAGS

  train          train a net: --solver F [--weights F,F] [--snapshot F | --resume] (the default)
  test           score a net: --model F --weights F [--iterations N]
  time           time each layer: --model F | --solver F
  check          show shapes, parameters, FLOPs and memory: --model F | --solver F [--dot F]
                 and with --data, list the bad samples
  doctor         check the driver, libraries, GPUs, MPI and an all-reduce
  device_query   describe the GPUs: [--gpu 0,1])";

struct TrainerCommand {
  bool takes(const std::string& flag) const {
    return std::ranges::count(lockstep::comma_list(flags), flag) > 0;
  }

  lockstep::Body body;
  std::string flags;  // Those that it reads, with commas between them.
};

std::map<std::string, TrainerCommand> trainer_commands() {
  using namespace lockstep;
  const std::string of_net = "weights, set_layer, level, stage, cpu, ";
  return {{"train",
           {train_command,
            of_net + "gpu, solver, set, snapshot, resume, sigint_effect, sighup_effect, trace"}},
          {"test", {test_command, of_net + "gpu, model, phase, iterations"}},
          {"time", {time_command, of_net + "gpu, model, phase, solver, set, iterations, schedule"}},
          {"check", {check_command, of_net + "model, phase, solver, set, dot, data"}},
          {"doctor", {doctor_command, "cpu, gpu"}},
          {"device_query", {device_query_command, "gpu"}}};
}

void refuse_flags_of_other_commands(const std::string& name,
                                    const std::map<std::string, TrainerCommand>& commands) {
  for (const std::string& flag : lockstep::given_flags(lockstep::FlagOwner::Program)) {
    if (commands.at(name).takes(flag)) continue;
    std::vector<std::string> owners;
    for (const auto& [other, command] : commands) {
      if (command.takes(flag)) owners.push_back(other);
    }
    lockstep::fail("`trainer {}` takes no --{}, which is for: {}. Remove it, or name that command.",
                   name, flag, fmt::join(owners, ", "));
  }
}

void dispatch(const lockstep::ProgramCall& call) {
  using namespace lockstep;
  const auto commands = trainer_commands();
  if (call.arguments.size() > 1) {
    fail("\"{}\" belongs to no flag. Put a value with spaces in quotes.", call.arguments[1]);
  }
  const std::string name = call.arguments.empty() ? "train" : call.arguments[0];
  if (!commands.contains(name)) {
    std::vector<std::string> known;
    for (const auto& [other, command] : commands) known.push_back(other);
    fail("there is no command \"{}\".{} --help shows the usage.", name, suggestion(name, known));
  }
  refuse_flags_of_other_commands(name, commands);
  commands.at(name).body(call);
}

std::optional<double> prepare(const std::vector<std::string>& arguments) {
  return arguments.empty() || arguments[0] == "train" ? lockstep::prepare_to_train() : std::nullopt;
}

}  // namespace

int main(int argc, char** argv) {
  return lockstep::run_program(argc, argv, kUsage, dispatch, prepare);
}
