// trainer check: what a net is made of, and whether its data can be read.
#include <fmt/ranges.h>
#include <gflags/gflags.h>
#include <glog/logging.h>

#include "io/file.h"
#include "net/class_names.h"
#include "net/memory_budget.h"
#include "net/summary.h"
#include "solver/optimizer.h"
#include "solver/schedule.h"
#include "solver/snapshot_plan.h"
#include "trainer/commands.h"

DEFINE_string(dot, "", "a file in which check draws the net for Graphviz");

DEFINE_bool(data, false, "have check read every sample, and list the bad ones");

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

void check_command(const Invocation& call) {
  ProcessGroup& world = call.world;
  FLAGS_minloglevel = std::max(FLAGS_minloglevel, int{google::GLOG_WARNING});
  const NetSettings settings{.audits_data = FLAGS_data};
  FlagNet model(world, proto::TEST, false, settings);
  Net& net = model.net();
  std::vector<std::string> bad_samples;
  const auto audit = [&](Net& checked) {
    if (!FLAGS_data) return;
    std::ranges::move(checked.data().find_bad_samples(checked.outline()),
                      std::back_inserter(bad_samples));
  };
  audit(net);
  const bool trains = net.description().options.state().phase() == proto::TRAIN;
  std::optional<Optimizer> optimizer;
  SolverMemory solver_memory;
  std::list<Net> tests;
  std::vector<Net*> test_list;
  if (const auto& solver = model.solver()) {
    const Schedule checked(*solver);
    optimizer.emplace(OptimizerSettings(*solver), net, model.executor());
    solver_memory = {.optimizer = optimizer->bytes(),
                     .snapshot = SnapshotPlan(*solver, net).host_bytes()};
    for (TestPlan& plan : solver->test_plans()) {
      test_list.push_back(&tests.emplace_back(
          std::move(plan.net), solver->net_settings(model.context(), false, settings),
          model.executor(), world, &net));
      label_for_test(tests.back(), net);
      audit(tests.back());
    }
  }
  std::vector<std::string> lines = summary_lines(net);
  const Work work = optimizer ? Work::Update : trains ? Work::Backward : Work::Forward;
  lines.push_back(MemoryBudget(net, {.work = work}, test_list, solver_memory).summary());
  if (!world.is_root()) return;
  fmt::print("{}\n", fmt::join(lines, "\n"));
  if (!FLAGS_dot.empty()) write_file(FLAGS_dot, to_dot(net));
  if (FLAGS_data) report_bad_samples(bad_samples);
}

}  // namespace lockstep::inline trainer
