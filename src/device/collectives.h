// Sums of device arrays over all ranks.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "core/layout.h"
#include "device/stream.h"

namespace lockstep::inline device {

// Every rank issues the collectives of a channel in the same order. One channel does not wait for
// the other.
enum class Channel {
  Inline,      // Small, and needed by the next step: batch statistics, a loss's divisor.
  Background,  // Gradient buckets.
};

struct AllReduce {
  const void* source;
  void* destination;  // May be the source.
  Index count;
  DataType type;
  Channel channel;
  std::string name = "an all-reduce";  // For messages.
};

class Collectives : public Interface {
 public:
  // "MPI", "NCCL 2.28.9".
  virtual std::string description() const = 0;
  virtual std::unique_ptr<Routine> plan(const AllReduce& all_reduce) = 0;
};

// What a device's own collective library needs to find the other ranks.
struct Peers {
  int rank;
  int size;
  std::function<void(std::span<std::byte>)> broadcast;  // From rank 0.
};

}  // namespace lockstep::inline device
