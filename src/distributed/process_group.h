// A group of ranks, and all that they exchange: between their hosts, and between their devices.
#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"

namespace lockstep::inline distributed {

// The library that carries a group's device arrays.
enum class Backend {
  Mpi,   // For the CPU, and for ranks that share a GPU.
  Nccl,  // For ranks that each have a GPU of their own.
};

struct Message {
  int sender;
  int tag;
  std::string bytes;
};

// Apart from send() and receive(), all ranks make each call together, in the same order, and from
// one thread at a time. The host side blocks until the exchange is done. The device side plans
// routines, which run in the order of the stream that they are put into. A group of several ranks
// has a device side once it is bound; it must then outlive its routines, and the device must
// outlive the group. The watchdog does not use a group, so that it works while a group is stuck.
class ProcessGroup : public AbstractBase {
 public:
  static constexpr int kAny = -1;
  static constexpr int kLargestTag = 32767;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  bool is_root() const { return rank() == 0; }

  // Returns a new, unbound group of the ranks that give the same color, in their present order.
  virtual std::unique_ptr<ProcessGroup> split(int color) = 0;

  // The host side.

  virtual void barrier() = 0;
  // Gives every rank the bytes of rank 0.
  virtual void broadcast(std::span<std::byte> bytes) = 0;
  // Returns every rank's bytes, by rank.
  virtual std::vector<std::string> all_gather(std::string_view bytes) = 0;
  // Returns whether any rank gave true. It calls `meanwhile` for as long as it waits, which lets
  // the host drive work of its device that the other ranks may be waiting for.
  virtual bool any(bool holds, const std::function<void()>& meanwhile) = 0;

  // Messages of any size to and from another rank. Any number of threads may call send() and
  // receive() at once, as long as messages that are under way between two ranks differ in their
  // tags. A call sleeps while it waits, and throws Error once its token is stopped.
  // send() returns when the receiver has taken the message.
  virtual void send(int receiver, int tag, std::string_view bytes, const std::stop_token& stop) = 0;
  // The sender and the tag may be kAny.
  virtual Message receive(int sender, int tag, const std::stop_token& stop) = 0;

  // The device side.

  // Connects the ranks' devices. A group of one rank needs no connection, and ignores this.
  void bind(Device& device, Backend backend);
  void bind(std::unique_ptr<Transport> transport) { transport_ = std::move(transport); }
  bool is_bound() const { return transport_ != nullptr; }
  // "MPI", "NCCL 2.28.9". The group must be bound.
  std::string transport_name() const { return transport_->description(); }

  std::unique_ptr<Routine> plan(const Collective& collective);

 private:
  // Returns a transport that sends device arrays by the same library as the host side uses.
  virtual std::unique_ptr<Transport> connect_through_host(Device& device) = 0;

  std::unique_ptr<Transport> transport_;
};

// One rank, without MPI.
std::unique_ptr<ProcessGroup> make_single_rank_group();
// Rank 0 of a job that has not started, to plan with. It has no device side.
std::unique_ptr<ProcessGroup> make_stand_in_group(int size);

// Returns every rank's value, by rank.
template <class T>
  requires std::is_trivially_copyable_v<T>
std::vector<T> all_gather(ProcessGroup& group, const T& value) {
  std::vector<T> values;
  for (const std::string& bytes :
       group.all_gather({reinterpret_cast<const char*>(&value), sizeof value})) {
    std::memcpy(&values.emplace_back(), bytes.data(), sizeof value);
  }
  return values;
}

std::string host_name();

}  // namespace lockstep::inline distributed
