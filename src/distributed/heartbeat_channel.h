// The watchdog's messages between ranks: short, non-blocking, and on their own MPI communicator.
#pragma once

#include <list>
#include <optional>
#include <string>

#include "distributed/mpi_handle.h"

namespace lockstep::inline distributed {

// For one thread at a time.
class HeartbeatChannel {
 public:
  struct Message {
    int sender;
    int tag;
    std::string text;
  };

  // All ranks call this together.
  explicit HeartbeatChannel(MPI_Comm parent) : channel_(parent) {}

  // Does nothing while the receiver has not taken the last message with this tag, so that messages
  // to a dead rank do not pile up.
  void send(int receiver, int tag, std::string text);
  std::optional<Message> receive();

  // Waits until all messages are taken. All ranks call this together.
  void close();

 private:
  struct Sent {
    int receiver;
    int tag;
    std::string text;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  MpiHandle channel_;
  std::list<Sent> sent_;
};

}  // namespace lockstep::inline distributed
