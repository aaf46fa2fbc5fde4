#include "distributed/watchdog.h"

#include <glog/logging.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>

#include "distributed/process_group.h"
#include "distributed/signals.h"

namespace lockstep::inline distributed {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 100ms;
constexpr int kTicksPerHeartbeat = 2;
// Most mistakes fail on every rank, and then rank 0's own words, which name no rank, are better.
constexpr double kSecondsOfHeadStart = 0.3;
constexpr double kLongestAbortDelaySeconds = 60;
// A rank that has told rank 0 of a fault waits to be ended, until rank 0 is silent for this many
// seconds.
constexpr double kLongestSilenceOfRoot = 8;
constexpr double kSecondsToWarning = 10;

enum Tag { kHeartbeat, kFault };

struct HeartbeatHeader {
  double idle_seconds;
  int stop_grace_seconds;
  int iteration;
  WaitReason awaited;
};

std::string to_heartbeat(const RankState& state) {
  // Small enough to travel in one piece, so that receiving it never waits for the sender.
  constexpr std::size_t kLongestText = 900;
  const HeartbeatHeader header{state.idle_seconds, state.stop_grace_seconds,
                               state.activity.iteration, state.activity.awaited};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) +
         state.activity.what.substr(0, kLongestText);
}

void take_heartbeat(const std::string& text, RankState& state) {
  HeartbeatHeader header{};
  std::memcpy(&header, text.data(), sizeof header);
  state.activity = {header.awaited, text.substr(sizeof header), header.iteration};
  state.idle_seconds = header.idle_seconds;
  state.silent_seconds = 0;
  state.stop_grace_seconds = header.stop_grace_seconds;
}

}  // namespace

Watchdog::Watchdog(int rank, double timeout, Handler end_job)
    : rank_(rank),
      timeout_(timeout),
      end_job_(std::move(end_job)),
      states_{{rank, host_name()}},
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::connect(MPI_Comm parent, const std::vector<std::string>& hosts) {
  auto channel = std::make_unique<HeartbeatChannel>(parent);
  const std::lock_guard lock(mutex_);
  channel_ = std::move(channel);
  for (int other = 0; other < std::ssize(hosts); ++other) {
    if ((other == 0) != (rank_ == 0)) states_.push_back({other, hosts[other]});
  }
}

void Watchdog::disconnect() {
  std::unique_lock lock(mutex_);
  const std::unique_ptr<HeartbeatChannel> channel = std::move(channel_);
  states_.resize(1);
  lock.unlock();
  if (channel) channel->close();
}

void Watchdog::report(const std::string& fault) {
  std::unique_lock lock(mutex_);
  // Another rank's fault that came well before this one, and has waited for an AbortDelay, is
  // the cause.
  if (rank_ == 0)
    return end_job_(seconds_since_fault_ > kSecondsOfHeadStart ? fault_ : fault, status());
  const std::string text = fmt::format("rank {} ({}): {}", rank_, host_name(), fault);
  if (channel_) channel_->send(0, kFault, text);
  while (channel_ && states_[1].silent_seconds < kLongestSilenceOfRoot) {
    const BlockingScope sign_of_life(WaitReason::Ranks, "the end of the job");
    lock.unlock();
    std::this_thread::sleep_for(kTick);
    lock.lock();
  }
  end_job_(text, status());
}

int Watchdog::failure_status() {
  const std::lock_guard lock(mutex_);
  return status();
}

int Watchdog::status() const {
  const auto is_stopping = [](const RankState& state) { return state.stop_grace_seconds > 0; };
  return signal_flags().stop || std::ranges::any_of(states_, is_stopping) ? kFailedWhileStopping
                                                                          : 1;
}

void Watchdog::watch(const std::stop_token& stop) {
  std::condition_variable_any alarm;
  std::unique_lock lock(mutex_);
  auto last = std::chrono::steady_clock::now();
  for (unsigned tick = 0; !alarm.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); });
       ++tick) {
    // The time in which the whole job was suspended does not count.
    const auto now = std::chrono::steady_clock::now();
    const double elapsed =
        std::min(std::chrono::duration<double>(now - std::exchange(last, now)).count(), 0.3);
    for (RankState& other : std::span(states_).subspan(1)) other.silent_seconds += elapsed;
    RankState& own = states_[0];
    own.idle_seconds = tracker_.has_advanced() ? 0 : own.idle_seconds + elapsed;
    own.activity = tracker_.activity();
    own.stop_grace_seconds = signal_flags().stop_grace_seconds;

    if (!fault_.empty()) seconds_since_fault_ += elapsed;
    if (channel_) exchange_messages(tick % kTicksPerHeartbeat == 0);
    if (const std::string message = judge(); !message.empty()) end_job_(message, status());
  }
}

void Watchdog::exchange_messages(bool sends_heartbeat) {
  for (std::size_t i = 1; sends_heartbeat && i < states_.size(); ++i)
    channel_->send(states_[i].rank, kHeartbeat, to_heartbeat(states_[0]));
  while (const std::optional<HeartbeatChannel::Message> message = channel_->receive()) {
    if (message->tag == kHeartbeat) {
      take_heartbeat(message->text, states_[std::max(message->sender, 1)]);
    } else if (fault_.empty()) {
      fault_ = message->text;
    }
  }
}

std::string Watchdog::judge() {
  if (!fault_.empty()) {
    const double grace =
        AbortDelay::is_any_open() ? kLongestAbortDelaySeconds : kSecondsOfHeadStart;
    return seconds_since_fault_ < grace ? "" : fault_;
  }
  const double allowed = allowed_seconds(states_, timeout_);
  // One rank speaks before the others: rank 0 if it can, or else rank 1.
  const double delay = 3 * std::min(rank_, 2);
  const bool follows = rank_ > 0 && channel_;
  const double stalled = follows ? states_[1].silent_seconds : stalled_seconds(states_);
  if (stalled >= allowed + delay) return describe_stall(states_, allowed);

  const bool is_long = rank_ == 0 && stalled >= kSecondsToWarning;
  if (!std::exchange(has_warned_, is_long) && is_long) {
    // The log may be what is stuck.
    std::thread(
        [](const std::string& text) { LOG(WARNING) << text; },
        fmt::format("Still waiting: {} The job ends after the collective_timeout of {:g} s.",
                    describe_stall(states_, stalled), timeout_.load()))
        .detach();
  }
  return "";
}

}  // namespace lockstep::inline distributed
