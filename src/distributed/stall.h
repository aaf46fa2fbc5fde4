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
  double idle_seconds = 0;    // Since it advanced, when it was last heard of.
  double silent_seconds = 0;  // Since then.
  int patience = 0;           // As in its StopFlags.
};

// For how long no rank has advanced, or else one has been silent.
double stalled_seconds(std::span<const RankState> ranks);

// `timeout`, or less if a rank is asked to stop and it is plain who holds that up.
double allowed_seconds(std::span<const RankState> ranks, double timeout);

std::string describe_stall(std::span<const RankState> ranks, double seconds);

inline constexpr const char* kNetworkRemedy =
    "Check that the hosts reach one another. Name their network interface in NCCL_SOCKET_IFNAME "
    "and to MPI, and see with NCCL_DEBUG=INFO which one is tried.";

// "a, b, c", each once, and of many only the first.
std::string host_list(std::span<const std::string> hosts);

}  // namespace lockstep::inline distributed
