// One entry of a program, and the ordering of entries across streams.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/stream.h"
#include "graph/graph.h"

namespace lockstep::inline runtime {

inline constexpr int kStreamCount = 2;

struct MemoryAccess {
  const std::byte* start;
  Index bytes;
  bool writes;
  DataType type = DataType::Float32;
};

struct Step {
  std::vector<std::unique_ptr<Routine>> routines;
  std::vector<MemoryAccess> accesses;
  StreamId stream_id = StreamId::Compute;
  RunOn run_on = RunOn::EveryPass;
  Origin origin;
  std::string name;
  bool is_collective = false;
  int waits_for = -1;           // An earlier step on the other stream.
  std::unique_ptr<Event> done;  // If another step waits for this one.
};

// Has each step wait for the last earlier one on the other stream that touches the same memory, if
// either of them writes to it. This goes by address, so it covers reused memory too.
void order_across_streams(std::span<Step> steps);

}  // namespace lockstep::inline runtime
