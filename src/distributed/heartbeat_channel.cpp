#include "distributed/heartbeat_channel.h"

#include <algorithm>
#include <thread>

namespace lockstep::inline distributed {
namespace {

// A message that fails is as good as one that is never answered.
bool is_complete(MPI_Request& request) {
  int done = 0;
  return MPI_Test(&request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done != 0;
}

}  // namespace

void HeartbeatChannel::send(int receiver, int tag, std::string text) {
  const auto earlier = std::ranges::find_if(
      sent_, [&](const Sent& sent) { return sent.receiver == receiver && sent.tag == tag; });
  if (earlier != sent_.end()) {
    if (!is_complete(earlier->request)) return;
    sent_.erase(earlier);
  }
  Sent& sent = sent_.emplace_back(Sent{receiver, tag, std::move(text)});
  MPI_Issend(sent.text.data(), mpi_count(std::ssize(sent.text)), MPI_CHAR, receiver, tag, channel_,
             &sent.request);
}

std::optional<HeartbeatChannel::Message> HeartbeatChannel::receive() {
  MPI_Status status;
  int arrived = 0;
  // A probe may find nothing, and only then take in what has come over the network.
  for (int probes = 0; probes < 3 && arrived == 0; ++probes)
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, channel_, &arrived, &status);
  if (arrived == 0) return std::nullopt;
  int length = 0;
  MPI_Get_count(&status, MPI_CHAR, &length);
  Message message{status.MPI_SOURCE, status.MPI_TAG, std::string(length, '\0')};
  MPI_Recv(message.text.data(), length, MPI_CHAR, message.sender, message.tag, channel_,
           MPI_STATUS_IGNORE);
  return message;
}

void HeartbeatChannel::close() {
  const auto take_letters_until = [&](MPI_Request& request) {
    while (!is_complete(request)) {
      if (!receive()) std::this_thread::yield();
    }
  };
  for (Sent& sent : sent_) take_letters_until(sent.request);
  MPI_Request barrier = MPI_REQUEST_NULL;
  MPI_Ibarrier(channel_, &barrier);
  take_letters_until(barrier);
}

}  // namespace lockstep::inline distributed
