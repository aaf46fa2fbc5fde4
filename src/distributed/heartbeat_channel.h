// Short messages between ranks that never block, on an MPI communicator of their own.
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

  // Does nothing while the last one with this tag has not been taken, so that letters to a dead
  // rank do not pile up.
  void send(int receiver, int tag, std::string text);
  std::optional<Message> receive();

  // Waits until all letters are taken. All ranks call this together.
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
