// trainer time: where a step goes.
#include <gflags/gflags.h>
#include <glog/logging.h>

#include "io/file.h"
#include "net/net_runner.h"
#include "solver/optimizer.h"
#include "solver/trace.h"
#include "trainer/commands.h"

DEFINE_string(schedule, "", "a file that gets the steps of the last timed iteration, as JSON");

namespace lockstep::inline trainer {
namespace {

// In milliseconds an iteration.
class StepTimes {
 public:
  StepTimes(const Net& net, int iterations)
      : layers_(net.description().layers), by_layer_(layers_.size()), iterations_(iterations) {}

  void add(const std::vector<Timeline::Interval>& intervals) {
    const double scale = 1000.0 / iterations_;
    for (const Timeline::Interval& interval : intervals) {
      const double time = scale * (interval.end - interval.start);
      const int direction = interval.origin.backward ? 1 : 0;
      if (interval.kind == Timeline::Kind::Collective) collective(interval.name) += time;
      if (interval.kind == Timeline::Kind::Data) data_ += time;
      if (Timeline::is_held_up(interval)) held_up_ += time;
      if (interval.kind != Timeline::Kind::Work) continue;
      if (interval.origin.layer < 0) {
        update_ += time;
      } else {
        by_layer_[interval.origin.layer][direction] += time;
        passes_[direction] += time;
      }
    }
    whole_ += scale * std::ranges::max(intervals, {}, &Timeline::Interval::end).end;
  }

  void log() const {
    LOG(INFO) << "Average time per layer: ";
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      LOG(INFO) << fmt::format("{:>10}\tforward: {:g} ms.", layers_[i].config.name(),
                               by_layer_[i][0]);
      LOG(INFO) << fmt::format("{:>10}\tbackward: {:g} ms.", layers_[i].config.name(),
                               by_layer_[i][1]);
    }
    for (const auto& [name, time] : collectives_)
      LOG(INFO) << fmt::format("Time of {}: {:g} ms.", name, time);
    LOG(INFO) << fmt::format("Average Forward pass: {:g} ms.", passes_[0]);
    LOG(INFO) << fmt::format("Average Backward pass: {:g} ms.", passes_[1]);
    LOG(INFO) << fmt::format("Average Forward-Backward: {:g} ms.", passes_[0] + passes_[1]);
    LOG(INFO) << fmt::format("Average update and report: {:g} ms.", update_);
    LOG(INFO) << fmt::format("Average wait for collectives and the update: {:g} ms.", held_up_);
    LOG(INFO) << fmt::format("Average wait for data: {:g} ms.", data_);
    LOG(INFO) << fmt::format("Average step: {:g} ms.", whole_);
    LOG(INFO) << fmt::format("Total Time: {:g} ms.", whole_ * iterations_);
  }

 private:
  double& collective(const std::string& name) {
    const auto known =
        std::ranges::find(collectives_, name, &std::pair<std::string, double>::first);
    return (known != collectives_.end() ? *known : collectives_.emplace_back(name, 0)).second;
  }

  const std::vector<LayerDescription>& layers_;
  std::vector<std::array<double, 2>> by_layer_;
  std::vector<std::pair<std::string, double>> collectives_;
  int iterations_;
  std::array<double, 2> passes_{};
  double update_ = 0;
  double held_up_ = 0;
  double data_ = 0;
  double whole_ = 0;
};

void log_traffic(const Program& program) {
  Index launches = 0;
  Index bytes = 0;
  for (const Step& step : program.steps()) {
    launches += std::ssize(step.routines);
    for (const MemoryAccess& access : step.accesses) bytes += access.bytes;
  }
  LOG(INFO) << fmt::format(
      "A step has {} kernels and library calls, whose operands and results take {} MiB.", launches,
      bytes >> 20);
}

}  // namespace

void time_command(const ProgramCall& call) {
  const int iterations = iterations_from_flags();
  if (!FLAGS_schedule.empty() && call.world.is_root()) prepare_to_write(FLAGS_schedule);
  const NetArguments arguments(proto::TRAIN);
  const Context context(call.world, arguments.device());
  Net net(arguments.net, context, arguments.setup(context, {.compile = {.tunes = true}}));
  NetRunner runner(net, {.writes_outputs = false});
  load_net(net, arguments);
  std::optional<Optimizer> optimizer;  // Its rate stays 0.
  if (arguments.solver) optimizer.emplace(OptimizerSettings(*arguments.solver), net).allocate();
  ProgramKey key{.mode = optimizer ? Mode::Update : Mode::Backward};
  // A net without a loss would have nothing to do backward.
  for (const Blob& output : net.info().forward().outputs) {
    if (!output.is_partial() && output.loss_weight == 0) key.fed_gradients.insert(output.top);
  }
  log_traffic(runner.run(key).program->program());

  LOG(INFO) << "*** Benchmark begins ***";
  LOG(INFO) << "Testing for " << iterations << " iterations.";
  Timeline timeline(*context.device, true);
  StepTimes times(net, iterations);
  for (int iteration = 0; iteration < iterations; ++iteration) {
    const PassResult result = runner.run(key, {}, {.timeline = &timeline});
    const std::vector<Timeline::Interval> intervals = timeline.take();
    times.add(intervals);
    if (iteration + 1 == iterations && !FLAGS_schedule.empty() && call.world.is_root())
      write_schedule(FLAGS_schedule, result.program->program(), intervals);
  }
  times.log();
  LOG(INFO) << "*** Benchmark ends ***";
}

}  // namespace lockstep::inline trainer
