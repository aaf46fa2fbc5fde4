#include "distributed/stall.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

namespace lockstep::inline distributed {
namespace {

std::string who(const RankState& state) {
  return fmt::format("rank {} ({})", state.rank, state.host);
}

std::string when(const Activity& activity) {
  return activity.iteration < 0 ? "" : fmt::format(" in iteration {}", activity.iteration);
}

// Heartbeats come several times a second.
bool is_silent(const RankState& state, double stalled) {
  return state.silent_seconds > std::max(0.75, stalled / 2);
}

bool is_stuck_alone(const RankState& state) {
  return state.activity.awaited != WaitReason::Ranks &&
         state.activity.awaited != WaitReason::Device;
}

// Returns the rank that the others are waiting for, if there is one.
const RankState* find_culprit(std::span<const RankState> ranks, double stalled) {
  const auto silent = std::ranges::max_element(ranks, {}, &RankState::silent_seconds);
  if (is_silent(*silent, stalled)) return &*silent;
  const auto stuck = std::ranges::find_if(ranks, is_stuck_alone);
  return stuck != ranks.end() ? &*stuck : nullptr;
}

std::string trouble_of(const RankState& state, double stalled) {
  if (is_silent(state, stalled))
    return "does not answer. Check whether its process is stopped, and its host and network are "
           "up.";
  const std::string& what = state.activity.what;
  switch (state.activity.awaited) {
    case WaitReason::Sample:
      return fmt::format(
          "waits for its data loader, which is stuck reading {}. Check that file and its disk.",
          what);
    case WaitReason::Snapshot:
    case WaitReason::File:
      return fmt::format("is stuck on the file {}. Check it and its disk.", what);
    case WaitReason::Device: return "waits for its GPU. Check that with nvidia-smi.";
    default: return "is blocked in a call to the system. Check the disks that it uses.";
  }
}

}  // namespace

double stalled_seconds(std::span<const RankState> ranks) {
  double idle = ranks[0].idle_seconds + ranks[0].silent_seconds;
  double silent = 0;
  bool is_saving = false;  // A snapshot is worth finishing.
  for (const RankState& state : ranks) {
    idle = std::min(idle, state.idle_seconds + state.silent_seconds);
    silent = std::max(silent, state.silent_seconds);
    is_saving |= state.activity.awaited == WaitReason::Snapshot;
  }
  return is_saving ? idle : std::max(idle, silent);
}

double allowed_seconds(std::span<const RankState> ranks, double timeout) {
  if (find_culprit(ranks, stalled_seconds(ranks)) == nullptr) return timeout;
  for (const RankState& state : ranks) {
    if (state.stop_grace_seconds > 0) timeout = std::min<double>(timeout, state.stop_grace_seconds);
  }
  return timeout;
}

std::string describe_stall(std::span<const RankState> ranks, double seconds) {
  const RankState* culprit = find_culprit(ranks, seconds);
  const auto waits_for = [&](WaitReason awaited) {
    return std::ranges::find_if(ranks, [&](const RankState& state) {
      return &state != culprit && !is_silent(state, seconds) && state.activity.awaited == awaited;
    });
  };
  if (const auto busy = waits_for(WaitReason::Device); culprit == nullptr && busy != ranks.end())
    culprit = &*busy;
  const auto waiter = waits_for(WaitReason::Ranks);
  if (culprit != nullptr && waiter == ranks.end()) {
    return fmt::format("{} has made no progress{} for {:.0f} s: it {}", who(*culprit),
                       when(culprit->activity), seconds, trouble_of(*culprit, seconds));
  }
  const std::string collective = waiter->activity.what + when(waiter->activity);
  if (culprit != nullptr) {
    return fmt::format("{} did not reach {} within {:.0f} s: it {}", who(*culprit), collective,
                       seconds, trouble_of(*culprit, seconds));
  }
  const auto elsewhere = std::ranges::find_if(ranks, [&](const RankState& state) {
    return state.activity.what + when(state.activity) != collective;
  });
  std::vector<std::string> hosts;
  for (const RankState& state : ranks) hosts.push_back(state.host);
  const bool is_one_host = std::ranges::count(hosts, hosts[0]) == std::ssize(hosts);
  const bool may_be_out_of_step = elsewhere != ranks.end() || (is_one_host && ranks.size() > 1);
  return fmt::format(
      "{} did not finish on {} within {:.0f} s{}. {}{}", collective, host_list(hosts), seconds,
      elsewhere == ranks.end() ? ""
                               : fmt::format(", and {} is in {}{}", who(*elsewhere),
                                             elsewhere->activity.what, when(elsewhere->activity)),
      may_be_out_of_step ? "If a script drives the job, it must make the same calls on all ranks. "
                         : "",
      kNetworkRemedy);
}

std::string host_list(std::span<const std::string> hosts) {
  constexpr std::size_t kMostHosts = 16;
  std::vector<std::string> named;
  for (const std::string& host : hosts) {
    if (std::ranges::count(named, host) > 0) continue;
    named.push_back(named.size() < kMostHosts ? host : "...");
    if (named.size() > kMostHosts) break;
  }
  return fmt::format("{}", fmt::join(named, ", "));
}

}  // namespace lockstep::inline distributed
