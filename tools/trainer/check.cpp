// trainer check: what a net is made of, and whether its data can be read.
#include <fmt/ranges.h>
#include <gflags/gflags.h>
#include <glog/logging.h>

#include "compiler/summary.h"
#include "io/file.h"
#include "net/class_names.h"
#include "net/label_summary.h"
#include "net/memory_budget.h"
#include "solver/log_lines.h"
#include "solver/memory_fit.h"
#include "solver/optimizer.h"
#include "solver/schedule.h"
#include "solver/snapshot_plan.h"
#include "solver/test_nets.h"
#include "trainer/commands.h"

DEFINE_string(dot, "", "a file in which check draws the net for Graphviz");

DEFINE_bool(data, false,
            "have check read every sample, count the labels, and list the bad samples");

namespace lockstep::inline trainer {
namespace {

// A list that serves for training and testing has its faults told once.
void report_bad_samples(const std::vector<std::string>& lines) {
  std::set<std::string> told;
  for (const std::string& line : lines) {
    if (told.insert(line).second) fmt::print("{}\n", line);
  }
  std::fflush(stdout);
  if (told.empty()) return fmt::print("Every sample can be read.\n");
  fail("the data has {}. Mend or remove them.", counted(std::ssize(told), "bad sample"));
}

}  // namespace

void check_command(const ProgramCall& call) {
  ProcessGroup& world = call.world;
  FLAGS_minloglevel = std::max(FLAGS_minloglevel, int{google::GLOG_WARNING});
  const NetArguments arguments(proto::TEST);
  const Context context(world, {.mode = DeviceRequest::Mode::Cpu});
  const NetSetup setup{.net = {.audits_data = FLAGS_data}};
  Net net(arguments.net, context, arguments.setup(context, setup));
  if (arguments.solver) net.parameters().shard(shardings_to_try(*arguments.solver, net).front());
  NetRunner runner(net);
  // Only the check that weights fit needs memory for them.
  if (!weights_from_flags().empty()) {
    load_net(net, arguments);
  } else if (arguments.model) {
    assume_training_classes(net, *arguments.model);
  }
  std::vector<std::string> bad_samples;
  std::vector<std::string> label_lines;
  const auto audit = [&](NetRunner& checked) {
    if (!FLAGS_data) return;
    LabelSummary labels(checked.net().info());
    std::ranges::move(
        checked.loader().find_bad_samples(std::bind_front(&LabelSummary::add, &labels)),
        std::back_inserter(bad_samples));
    labels.sum_over_ranks(world);
    std::ranges::move(labels.lines(), std::back_inserter(label_lines));
  };
  if (const auto& solver = arguments.solver) {
    Schedule(*solver).require_gamma();
    log_likely_mistakes(*solver, net);
  }
  audit(runner);
  const bool trains = net.description().options.state().phase() == proto::TRAIN;
  std::optional<Optimizer> optimizer;
  SolverMemory solver_memory;
  std::list<TestNet> tests;
  if (const auto& solver = arguments.solver) {
    optimizer.emplace(OptimizerSettings(*solver), net);
    const bool loads_weights = !(*solver)->weights().empty() || !weights_from_flags().empty();
    solver_memory = {.optimizer = optimizer->bytes(),
                     .snapshot = SnapshotPlan(*solver, net, {}, loads_weights).host_bytes()};
    tests = plan_test_nets(*solver, context, setup, net);
    for (TestNet& test : tests) {
      label_for_test(test.net, net);
      audit(test.runner);
    }
  }
  std::vector<std::string> lines = summary_lines(net.info());
  const Mode mode = optimizer ? Mode::Update : trains ? Mode::Backward : Mode::Forward;
  lines.push_back(MemoryBudget(net, {.mode = mode}, nets_of(tests), solver_memory).summary());
  std::ranges::move(label_lines, std::back_inserter(lines));
  if (!world.is_root()) return;
  fmt::print("{}\n", fmt::join(lines, "\n"));
  if (!FLAGS_dot.empty()) write_file(FLAGS_dot, to_dot(net.info()));
  if (FLAGS_data) report_bad_samples(bad_samples);
}

}  // namespace lockstep::inline trainer
