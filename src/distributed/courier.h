// Messages of any size from one rank to another, for threads that sleep while they wait.
#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "distributed/process_group.h"

namespace lockstep::inline distributed {

// Any number of threads may call it at once. A call throws Error once its token is stopped.
class Courier : public Interface {
 public:
  static constexpr int kAny = -1;
  static constexpr int kMostTag = 32767;

  struct Parcel {
    int sender;
    int tag;
    std::string bytes;
  };

  // Returns when the receiver has it.
  virtual void send(int receiver, int tag, std::string_view bytes, const std::stop_token& stop) = 0;
  // The sender and the tag may be kAny.
  virtual Parcel receive(int sender, int tag, const std::stop_token& stop) = 0;
};

// All ranks call this together. Null for one rank.
std::unique_ptr<Courier> make_courier(const ProcessGroup& world);

}  // namespace lockstep::inline distributed
