// The commands that run a net on data: train and test.
#include <gflags/gflags.h>
#include <glog/logging.h>

#include "program.h"
#include "solver/log_lines.h"
#include "solver/solver.h"
#include "trainer/commands.h"

DEFINE_string(snapshot, "", "the .solverstate to resume from");

namespace lockstep {

void train_command(Communicator& world) {
  SolverConfig config = solver_from_flags();
  const Rank rank = take_device(world, with_device_flags(config.device_request()));
  Solver(std::move(config), rank,
         {.weights = weights_from_flags(),
          .snapshot = FLAGS_snapshot,
          .train_state = state_from_flags()})
      .solve();
}

void test_command(Communicator& world) {
  if (!flag_is_given("model") || weights_from_flags().empty())
    fail("give the net as --model, and its --weights.");
  const int iterations = iterations_from_flags();
  FlagNet model(world, proto::TEST, true);
  LOG(INFO) << "Running for " << iterations << " iterations.";
  const Evaluation result =
      evaluate(model.net(), iterations, [](int batch, const std::vector<Output>& outputs) {
        for_each_number(outputs, [&](const Output& output, float value) {
          LOG(INFO) << fmt::format("Batch {}, {} = {:g}", batch, output.name, value);
        });
      });
  LOG(INFO) << fmt::format("Loss: {:g}", result.loss);
  for_each_number(result.outputs, [](const Output& output, float value) {
    LOG(INFO) << output_text(output, value);
  });
}

}  // namespace lockstep
