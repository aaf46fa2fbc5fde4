// A group of ranks, and what they exchange between hosts. All of them make each call together.
#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"

namespace lockstep::inline distributed {

class ProcessGroup : public Interface {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;

  // From rank 0.
  virtual void broadcast(std::span<std::byte> bytes) = 0;

  // Every rank's bytes, by rank.
  virtual std::vector<std::string> all_gather(std::string_view bytes) = 0;
  // Whether it holds on any rank. It calls `meanwhile` for as long as it waits, which lets the host
  // drive work of its device that the other ranks may be waiting for.
  virtual bool any(bool holds, const std::function<void()>& meanwhile) = 0;
  // The ranks that name the same group.
  virtual std::unique_ptr<ProcessGroup> split(int group) = 0;
  // Sums of the device's arrays that travel through this communicator. Null for one rank.
  virtual std::unique_ptr<Collectives> collectives(Device& device) = 0;

  bool is_root() const { return rank() == 0; }
};

// One rank, without MPI.
std::unique_ptr<ProcessGroup> make_single_rank_group();

template <class T>
  requires std::is_trivially_copyable_v<T>
std::vector<T> all_gather(ProcessGroup& communicator, const T& value) {
  std::vector<T> values;
  for (const std::string& bytes :
       communicator.all_gather({reinterpret_cast<const char*>(&value), sizeof value})) {
    std::memcpy(&values.emplace_back(), bytes.data(), sizeof value);
  }
  return values;
}

std::string host_name();

}  // namespace lockstep::inline distributed
