// Whether a job has stalled, and whose fault that is, from what is known of its ranks.
#pragma once

#include <span>
#include <string>

#include "core/progress_tracker.h"

namespace lockstep::inline distributed {

struct RankState {
  int rank = 0;
  std::string host;
  Activity activity;
  double idle_seconds = 0;     // For how long it had not advanced, at its last heartbeat.
  double silent_seconds = 0;   // Since that heartbeat.
  int stop_grace_seconds = 0;  // As in its StopFlags.
};

// Returns for how long no rank has advanced, or else some rank has sent no heartbeat.
double stalled_seconds(std::span<const RankState> ranks);

// Returns `timeout`, or less if a rank was asked to stop and it is plain which rank holds that up.
double allowed_seconds(std::span<const RankState> ranks, double timeout);

std::string describe_stall(std::span<const RankState> ranks, double seconds);

inline constexpr const char* kNetworkRemedy =
    "Check that the hosts reach one another. Name their network interface in NCCL_SOCKET_IFNAME "
    "and to MPI, and see with NCCL_DEBUG=INFO which one is tried.";

// Returns "a, b, c". It names each host once, and cuts a long list short.
std::string host_list(std::span<const std::string> hosts);

}  // namespace lockstep::inline distributed
