// An exchange of device arrays between ranks, and the interface of the libraries that carry it.
#pragma once

#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "core/layout.h"
#include "device/stream.h"

namespace lockstep::inline device {

// Every rank issues the collectives of a channel in the same order. One channel does not wait for
// the other.
enum class Channel {
  Inline,      // Small, and needed by the next step: batch statistics, a loss's divisor.
  Background,  // Gradient buckets.
};

// A reduction is always a sum. The source and the destination may overlap only in place: they are
// the same array or, for AllGather and ReduceScatter, one is this rank's part of the other.
struct Collective {
  enum class Kind {
    AllReduce,      // Every rank gets the sum of all sources.
    Broadcast,      // Every rank gets the source of `peer`. The other sources are not read.
    AllGather,      // Every rank gets all sources, end to end in the order of the ranks.
    ReduceScatter,  // Each rank gets its own part of the sum of all sources.
    Send,           // Has no destination. It may wait until `peer` starts the matching Receive.
    Receive,        // Has no source. Messages from one rank arrive in the order of their Sends.
  };

  // For AllGather and ReduceScatter: how many elements a rank's part has, and where it starts.
  Index count_of(int rank) const { return counts.empty() ? count : counts[rank]; }
  Index offset_of(int rank) const {
    return counts.empty() ? rank * count : std::reduce(counts.begin(), counts.begin() + rank);
  }

  Kind kind;
  const void* source = nullptr;
  void* destination = nullptr;
  Index count = 0;  // Elements. For AllGather and ReduceScatter, those of one rank's part.
  DataType type = DataType::Float32;
  Channel channel = Channel::Inline;
  int peer = 0;                       // The root of a Broadcast, or the other end of a message.
  std::vector<Index> counts = {};     // By rank, in place of `count`, if the parts are uneven.
  std::string name = "a collective";  // For the watchdog's messages.
};

// The library beneath the device side of a ProcessGroup, which is its only caller. It must outlive
// its routines.
class Transport : public AbstractBase {
 public:
  // "MPI", "NCCL 2.28.9".
  virtual std::string description() const = 0;
  virtual std::unique_ptr<Routine> plan(const Collective& collective) = 0;
};

// What a device's own collective library needs to find the other ranks.
struct Peers {
  int rank;
  int size;
  std::function<void(std::span<std::byte>)> broadcast;  // From rank 0.
};

}  // namespace lockstep::inline device
