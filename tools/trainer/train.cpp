// The commands that run a net on data: train and test.
#include <gflags/gflags.h>
#include <glog/logging.h>

#include <filesystem>

#include "net/class_names.h"
#include "net/weight_checks.h"
#include "program.h"
#include "solver/log_lines.h"
#include "solver/solver.h"
#include "trainer/commands.h"

DEFINE_string(snapshot, "", "the solver state to resume from, such as a.solverstate");
DEFINE_bool(resume, false, "continue the run that last wrote under the prefix, if there is one");
DEFINE_string(sigint_effect, "stop", "what SIGINT does: stop, snapshot or none");
DEFINE_string(sighup_effect, "snapshot", "what SIGHUP does: stop, snapshot or none");
DEFINE_string(trace, "", "a file that gets a few iterations for Perfetto");
DECLARE_int32(iterations);
DECLARE_string(set);
DECLARE_string(solver);

namespace lockstep::inline trainer {
namespace {

// A pipe can be read only once, and a fault is better told once the log has started.
std::optional<double> early_timeout() {
  std::error_code unknown;
  if (!std::filesystem::is_regular_file(FLAGS_solver, unknown)) return std::nullopt;
  try {
    return SolverConfig(FLAGS_solver, FLAGS_set)->collective_timeout();
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Such a set comes class by class, so Caffe's default of 50 batches would score only the first
// classes.
bool has_named_classes(const NetDescription& net) {
  return std::ranges::any_of(net.layers, [](const LayerDescription& layer) {
    return !listed_classes(layer.config).empty();
  });
}

}  // namespace

std::optional<double> prepare_to_train() {
  const std::optional<double> timeout = early_timeout();  // Signals still kill if that is stuck.
  catch_signals(signal_effect(FLAGS_sigint_effect, "--sigint_effect"),
                signal_effect(FLAGS_sighup_effect, "--sighup_effect"));
  return timeout;
}

void train_command(const ProgramCall& call) {
  stop_status(true);  // A bad value is better told now than at the stop.
  SolverConfig config = solver_from_flags();
  const Context context(call.job, with_device_flags(config.device_request()));
  Solver solver(std::move(config), context,
                {.weights = weights_from_flags(),
                 .snapshot = FLAGS_snapshot,
                 .resume = FLAGS_resume,
                 .train_state = state_from_flags(),
                 .compile = {.tunes = true},
                 .requests = &signal_flags(),
                 .log_dir = FLAGS_log_dir,
                 .trace = FLAGS_trace});
  if (!solver.solve()) call.status = stop_status(solver.is_resumable()).value_or(0);
}

void test_command(const ProgramCall& call) {
  if (!flag_is_given("model") || weights_from_flags().empty())
    fail("give the net as --model, and its --weights.");
  const NetArguments arguments(proto::TEST);
  const bool tests_all =
      flag_is_given("iterations") ? FLAGS_iterations == 0 : has_named_classes(arguments.net);
  const auto iterations = tests_all ? std::nullopt : std::optional(iterations_from_flags());
  const Context context(call.world, arguments.device());
  Net net(arguments.net, context, arguments.setup(context, {.net = {.whole_epochs = tests_all}}));
  NetRunner runner(net);
  load_net(net, arguments);
  require_weights(net);
  label_for_test(net);
  if (tests_all && !net.info().epoch_size())
    fail("a net without a data set needs --iterations above 0.");
  LOG(INFO) << "Running for "
            << iterations.value_or(divide_up(runner.cursor().epoch, runner.cursor().batch))
            << " iterations.";
  const Evaluation result =
      evaluate(runner, iterations, [](int batch, const std::vector<Output>& outputs) {
        for (const Output& output : outputs) {
          for (const float value : output.value.values)
            LOG(INFO) << fmt::format("Batch {}, {} = {:g}", batch, output.name, value);
        }
        return true;
      });
  log_test_coverage("The test", net, iterations, "Pass --iterations 0 to read each once.");
  LOG(INFO) << fmt::format("Loss: {:g}", result.loss);
  for (const std::string& text : output_texts(net, result.outputs)) LOG(INFO) << text;
}

}  // namespace lockstep::inline trainer
