#include "distributed/mpi_process_group.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>

#include "distributed/mpi_handle.h"
#include "distributed/mpi_library.h"
#include "distributed/mpi_transport.h"

namespace lockstep::inline distributed {
namespace {

using namespace std::chrono_literals;

// Broadcasts and messages travel in pieces of this many bytes, since MPI counts in an int.
constexpr int kPieceBytes = 1 << 26;
constexpr auto kLongestBackoff = 3ms;

// Polls with growing sleeps, since MPI's own waits spin on a core that other threads could compute
// on. Returns false if it was stopped first.
bool poll_with_backoff(const auto& is_done, std::chrono::microseconds longest_backoff,
                       const std::stop_token& stop = {}) {
  for (auto backoff = 50us; !is_done(); backoff = std::min(backoff * 3 / 2, longest_backoff)) {
    if (stop.stop_requested()) return false;
    std::this_thread::sleep_for(backoff);
  }
  return true;
}

class MpiProcessGroup final : public ProcessGroup {
 public:
  MpiProcessGroup(MPI_Comm parent, int color) : handle_(parent, color), payloads_(handle_, 0) {}

  int rank() const override { return handle_.rank(); }
  int size() const override { return handle_.size(); }

  std::unique_ptr<ProcessGroup> split(int color) override {
    return make_mpi_process_group(handle_, color);
  }

  void barrier() override {
    const BlockingScope wait(WaitReason::Ranks, "a barrier of all ranks");
    check_mpi(MPI_Barrier(handle_));
  }

  void broadcast(std::span<std::byte> bytes) override {
    for (std::size_t start = 0; start < bytes.size(); start += kPieceBytes) {
      const BlockingScope wait(WaitReason::Ranks, "a broadcast from rank 0");
      const auto piece =
          bytes.subspan(start, std::min<std::size_t>(kPieceBytes, bytes.size() - start));
      check_mpi(MPI_Bcast(piece.data(), mpi_count(std::ssize(piece)), MPI_BYTE, 0, handle_));
    }
  }

  std::vector<std::string> all_gather(std::string_view bytes) override {
    const BlockingScope wait(WaitReason::Ranks,
                             "the all-gather of the ranks' settings and results");
    const int length = mpi_count(std::ssize(bytes));
    std::vector<int> lengths(size());
    check_mpi(MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, handle_));
    std::string joined(mpi_count(std::reduce(lengths.begin(), lengths.end(), Index{0})), '\0');
    std::vector<int> starts(size());
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
    check_mpi(MPI_Allgatherv(bytes.data(), length, MPI_BYTE, joined.data(), lengths.data(),
                             starts.data(), MPI_BYTE, handle_));
    std::vector<std::string> result(size());
    for (int i = 0; i < size(); ++i) result[i] = joined.substr(starts[i], lengths[i]);
    return result;
  }

  bool any(bool holds, const std::function<void()>& meanwhile) override {
    const BlockingScope wait(WaitReason::Ranks, "the all-reduce of the ranks' faults");
    anywhere_ = static_cast<int>(holds);
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, &anywhere_, 1, MPI_INT, MPI_LOR, handle_, &request_));
    for (int is_done = 0;; meanwhile()) {
      check_mpi(MPI_Test(&request_, &is_done, MPI_STATUS_IGNORE));
      if (is_done != 0) return anywhere_ != 0;
    }
  }

  // A large message moves only while both sides are inside MPI. So the sender starts with a
  // handshake, an empty message, and both sides stay awake once the receiver has taken that.
  void send(int receiver, int tag, std::string_view bytes, const std::stop_token& stop) override {
    const BlockingScope wait(WaitReason::Ranks, "a message to another rank");
    MPI_Request handshake = MPI_REQUEST_NULL;
    check_mpi(MPI_Issend(nullptr, 0, MPI_BYTE, receiver, tag, handle_, &handshake));
    const auto is_taken = [&] {
      int done = 0;
      check_mpi(MPI_Test(&handshake, &done, MPI_STATUS_IGNORE));
      return done != 0;
    };
    if (!poll_with_backoff(is_taken, kLongestBackoff, stop)) {
      MPI_Request_free(&handshake);
      fail("the job has stopped.");
    }
    // A piece that is not full, and may be empty, ends the message.
    for (std::size_t start = 0; start <= bytes.size(); start += kPieceBytes) {
      const std::string_view piece = bytes.substr(start, kPieceBytes);
      check_mpi(
          MPI_Send(piece.data(), mpi_count(std::ssize(piece)), MPI_BYTE, receiver, tag, payloads_));
    }
  }

  Message receive(int sender, int tag, const std::stop_token& stop) override {
    const BlockingScope wait(WaitReason::Ranks, "a message from another rank");
    MPI_Message matched = MPI_MESSAGE_NULL;
    MPI_Status status;
    const auto has_come = [&](MPI_Comm communicator, int from, int with_tag) {
      int found = 0;
      check_mpi(MPI_Improbe(from == kAny ? MPI_ANY_SOURCE : from,
                            with_tag == kAny ? MPI_ANY_TAG : with_tag, communicator, &found,
                            &matched, &status));
      return found != 0;
    };
    if (!poll_with_backoff([&] { return has_come(handle_, sender, tag); }, kLongestBackoff, stop))
      fail("the job has stopped.");
    Message message{status.MPI_SOURCE, status.MPI_TAG};
    check_mpi(MPI_Mrecv(nullptr, 0, MPI_BYTE, &matched, MPI_STATUS_IGNORE));

    for (int length = kPieceBytes; length == kPieceBytes;) {
      poll_with_backoff([&] { return has_come(payloads_, message.sender, message.tag); }, 200us);
      check_mpi(MPI_Get_count(&status, MPI_BYTE, &length));
      const std::size_t start = message.bytes.size();
      message.bytes.resize(start + length);
      check_mpi(MPI_Mrecv(&message.bytes[start], length, MPI_BYTE, &matched, MPI_STATUS_IGNORE));
    }
    return message;
  }

 private:
  std::unique_ptr<Transport> connect_through_host(Device& device) override {
    if (!device.is_gpu()) return make_mpi_transport(handle_, device, MpiRoute::HostMemory);
    // One rank's non-blocking collective would not match another's blocking one.
    const auto aware = distributed::all_gather(*this, static_cast<int>(mpi_is_cuda_aware()));
    const bool all_aware = std::ranges::min(aware) == 1;
    return make_mpi_transport(handle_, device,
                              all_aware ? MpiRoute::DevicePointers : MpiRoute::Staged);
  }

  MpiHandle handle_;    // Carries the collectives, and the handshakes of messages.
  MpiHandle payloads_;  // Carries their bytes, which a receive from kAny must not match.
  // The state of the all-reduce in any(), which outlives that call if `meanwhile` throws.
  int anywhere_ = 0;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace

std::unique_ptr<ProcessGroup> make_mpi_process_group(MPI_Comm parent, int color) {
  return std::make_unique<MpiProcessGroup>(parent, color);
}

}  // namespace lockstep::inline distributed
