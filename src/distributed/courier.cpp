#include "distributed/courier.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "distributed/mpi_handle.h"
#include "distributed/mpi_process_group.h"

namespace lockstep::inline distributed {
namespace {

using namespace std::chrono_literals;

// A shorter piece ends a parcel.
constexpr int kPieceOfParcel = 1 << 26;

// MPI's own waits spin, on a core that other threads could compute on.
bool nap_until(const auto& is_done, std::chrono::microseconds longest_nap,
               const std::stop_token& stop = {}) {
  for (auto nap = 50us; !is_done(); nap = std::min(nap * 3 / 2, longest_nap)) {
    if (stop.stop_requested()) return false;
    std::this_thread::sleep_for(nap);
  }
  return true;
}

// A large message moves only while both sides are inside MPI. So the sender knocks, with an empty
// message, and both stay awake from the moment at which that is taken.
class MpiCourier final : public Courier {
 public:
  explicit MpiCourier(MPI_Comm parent) : knocks_(parent), contents_(parent) {}

  void send(int receiver, int tag, std::string_view bytes, const std::stop_token& stop) override {
    const BlockingScope wait(WaitReason::Ranks, "a message to another rank");
    MPI_Request knock = MPI_REQUEST_NULL;
    check_mpi(MPI_Issend(nullptr, 0, MPI_BYTE, receiver, tag, knocks_, &knock));
    const auto is_taken = [&] {
      int done = 0;
      check_mpi(MPI_Test(&knock, &done, MPI_STATUS_IGNORE));
      return done != 0;
    };
    if (!nap_until(is_taken, kLongestNap, stop)) {
      MPI_Request_free(&knock);
      fail("the job has stopped.");
    }
    for (std::size_t start = 0; start <= bytes.size(); start += kPieceOfParcel) {
      const std::string_view piece = bytes.substr(start, kPieceOfParcel);
      check_mpi(
          MPI_Send(piece.data(), mpi_count(std::ssize(piece)), MPI_BYTE, receiver, tag, contents_));
    }
  }

  Parcel receive(int sender, int tag, const std::stop_token& stop) override {
    const BlockingScope wait(WaitReason::Ranks, "a message from another rank");
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    const auto has_come = [&](MPI_Comm channel, int from, int with_tag) {
      int found = 0;
      check_mpi(MPI_Improbe(from == kAny ? MPI_ANY_SOURCE : from,
                            with_tag == kAny ? MPI_ANY_TAG : with_tag, channel, &found, &message,
                            &status));
      return found != 0;
    };
    if (!nap_until([&] { return has_come(knocks_, sender, tag); }, kLongestNap, stop))
      fail("the job has stopped.");
    Parcel parcel{status.MPI_SOURCE, status.MPI_TAG};
    check_mpi(MPI_Mrecv(nullptr, 0, MPI_BYTE, &message, MPI_STATUS_IGNORE));

    for (int length = kPieceOfParcel; length == kPieceOfParcel;) {
      nap_until([&] { return has_come(contents_, parcel.sender, parcel.tag); }, 200us);
      check_mpi(MPI_Get_count(&status, MPI_BYTE, &length));
      const std::size_t start = parcel.bytes.size();
      parcel.bytes.resize(start + length);
      check_mpi(MPI_Mrecv(&parcel.bytes[start], length, MPI_BYTE, &message, MPI_STATUS_IGNORE));
    }
    return parcel;
  }

 private:
  static constexpr auto kLongestNap = 3ms;

  MpiHandle knocks_;
  MpiHandle contents_;
};

}  // namespace

std::unique_ptr<Courier> make_courier(const ProcessGroup& world) {
  return world.size() > 1 ? std::make_unique<MpiCourier>(mpi_handle_of(world)) : nullptr;
}

}  // namespace lockstep::inline distributed
