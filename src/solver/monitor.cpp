#include "solver/monitor.h"

#include <glog/logging.h>

#include "solver/token_speed.h"
#include "solver/trace.h"

namespace lockstep::inline solver {
namespace {

constexpr int kUntracedIterations = 10;  // The first ones are not typical.
constexpr int kTracedIterations = 5;
// Primes, so that they meet tests and snapshots seldom. A GPU cannot replay a pass that is timed.
constexpr int kIterationsPerSample = 7;
constexpr int kGpuIterationsPerSample = 47;

// Each number of the outputs, as "<prefix>name" or "<prefix>name/3".
Metrics metrics_of(const std::string& prefix, const std::vector<Output>& outputs) {
  constexpr std::size_t kMostCurves = 256;
  Metrics metrics;
  for (const Output& output : outputs) {
    const std::vector<float>& values = output.value.values;
    for (std::size_t i = 0; i < values.size() && values.size() <= kMostCurves; ++i)
      metrics.emplace_back(prefix + output.name + (values.size() > 1 ? fmt::format("/{}", i) : ""),
                           values[i]);
  }
  return metrics;
}

}  // namespace

std::optional<int> SlowRankFinder::add(const std::vector<Waits>& by_rank) {
  constexpr double kLeastLead = 0.15;
  std::vector<double> shares;
  for (const Waits& waits : by_rank) shares.push_back(waits.for_collectives);
  const int latest = static_cast<int>(std::ranges::min_element(shares) - shares.begin());
  std::ranges::sort(shares);
  const bool stands_out = shares[shares.size() / 2] - shares[0] >= kLeastLead;
  intervals_ = !stands_out ? 0 : latest == suspect_ ? intervals_ + 1 : 1;
  suspect_ = latest;
  return intervals_ == 3 && named_.insert(latest).second ? std::optional(latest) : std::nullopt;
}

Monitor::Monitor(const Context& context, NetRunner& runner, std::string log_dir, std::string trace)
    : world_(context.world),
      runner_(runner),
      log_dir_(std::move(log_dir)),
      trace_path_(std::move(trace)),
      hosts_(world_.all_gather(host_name())),
      sample_(*context.device, false),
      trace_(*context.device, true) {}

void Monitor::start(const CurveStart& start, int last_iteration) {
  if (world_.is_root() && !log_dir_.empty() && (!files_ || files_->run() != start.run))
    files_.emplace(log_dir_, host_name(), start);
  const int iteration = start.iteration;
  first_traced_ = iteration + std::clamp(last_iteration - iteration - kTracedIterations, 0,
                                         kUntracedIterations);
  start_interval();
}

void Monitor::start_interval() {
  interval_ = {.position = runner_.cursor().position,
               .tokens = runner_.cursor().tokens,
               .starved_seconds = runner_.loader().starved_seconds()};
}

Timeline* Monitor::begin_iteration(int iteration) {
  ++interval_.iterations;
  const int period =
      runner_.net().executor().device().is_gpu() ? kGpuIterationsPerSample : kIterationsPerSample;
  const bool is_sampled = iterations_++ % period == 1 && world_.size() > 1;
  if (iteration == first_traced_ && !trace_path_.empty()) {
    runner_.net()
        .executor()
        .compute()
        .synchronize();  // With this and the exchange, the ranks' clocks start together.
    world_.barrier();
    is_tracing_ = true;
  }
  if (is_tracing_) return &trace_;
  if (!is_sampled) return nullptr;
  take_sample();
  ++interval_.timed_iterations;
  return &sample_;
}

void Monitor::end_iteration(int iteration) {
  if (iteration + 1 == first_traced_ + kTracedIterations) finish_trace();
}

void Monitor::finish_trace() {
  if (!std::exchange(is_tracing_, false)) return;
  pause([&] { write_trace(std::exchange(trace_path_, ""), trace_.take(), world_); });
}

void Monitor::take_sample() {
  for (const Timeline::Interval& interval : sample_.take())
    interval_.held_up_seconds += interval.end - interval.start;
}

void Monitor::pause(const std::function<void()>& body) {
  const Clock::time_point before = Clock::now();
  body();
  interval_.start += Clock::now() - before;
}

void Monitor::record(int iteration, const Metrics& metrics) {
  if (files_ && !metrics.empty()) files_->write(iteration, metrics);
}

void Monitor::report(int iteration, Metrics metrics) {
  take_sample();
  runner_.loader().report_skipped();
  const double seconds = std::chrono::duration<double>(Clock::now() - interval_.start).count();
  if (interval_.timed_iterations > 0)
    held_up_seconds_ = interval_.held_up_seconds / interval_.timed_iterations;
  const double held_up = held_up_seconds_ * interval_.iterations;
  const std::vector<Waits> by_rank = all_gather(
      world_, Waits{(runner_.loader().starved_seconds() - interval_.starved_seconds) / seconds,
                    std::min(held_up / seconds, 1.0)});
  // The first interval includes compiling, and filling the loader.
  if (std::exchange(is_warm_, true)) {
    log_waits(by_rank);
    const auto most = [&](double Waits::*share) {
      return std::ranges::max(by_rank, {}, share).*share;
    };
    add_speed(metrics, seconds);
    metrics.insert(metrics.end(), {{"waiting/data", most(&Waits::for_data)},
                                   {"waiting/collectives", most(&Waits::for_collectives)}});
  }
  record(iteration, metrics);
  start_interval();
}

void Monitor::add_speed(Metrics& metrics, double seconds) const {
  const BatchCursor& cursor = runner_.cursor();
  const Index done =
      cursor.packing ? cursor.tokens - interval_.tokens : cursor.position - interval_.position;
  const double speed = static_cast<double>(done) / seconds;
  metrics.emplace_back(cursor.packing ? "speed/tokens_per_second" : "speed/images_per_second",
                       speed);
  LOG_IF(INFO, cursor.packing) << "    Speed: " << token_speed_text(runner_.net(), speed);
}

void Monitor::log_waits(const std::vector<Waits>& by_rank) {
  constexpr double kWorthTelling = 0.05;
  const auto starved = std::ranges::max_element(by_rank, {}, &Waits::for_data);
  LOG_IF(WARNING, starved->for_data > kWorthTelling)
      << fmt::format("Waiting for data took {:.0f}% of the time on rank {}",
                     100 * starved->for_data, starved - by_rank.begin());
  if (interval_.timed_iterations == 0) return;  // Its waits only repeat an earlier timing.
  const std::optional<int> slow = slow_ranks_.add(by_rank);
  if (!slow) return;
  LOG(WARNING) << fmt::format(
      "Rank {} ({}) is consistently slow: others wait for it up to {:.0f}% of the time. {}", *slow,
      hosts_[*slow], 100 * std::ranges::max(by_rank, {}, &Waits::for_collectives).for_collectives,
      by_rank[*slow].for_data > kWorthTelling
          ? "It is short of data, so check its disk and cores."
          : "Check what else uses its GPU or cores, and whether its batch is larger.");
}

void Monitor::report_test(int iteration, int number, const Evaluation& result) {
  if (files_)
    files_->write(iteration, metrics_of(number > 0 ? fmt::format("test{}/", number) : "test/",
                                        result.outputs));
}

}  // namespace lockstep::inline solver
