#include "distributed/mpi_process_group.h"

#include <algorithm>
#include <numeric>

#include "distributed/mpi_collectives.h"
#include "distributed/mpi_handle.h"
#include "distributed/mpi_library.h"

namespace lockstep::inline distributed {
namespace {

class MpiProcessGroup final : public ProcessGroup {
 public:
  MpiProcessGroup(MPI_Comm parent, int group) : handle_(parent, group) {}

  MPI_Comm handle() const { return handle_; }
  int rank() const override { return handle_.rank(); }
  int size() const override { return handle_.size(); }

  void broadcast(std::span<std::byte> bytes) override {
    constexpr std::size_t kPiece = std::size_t{1} << 26;
    for (std::size_t start = 0; start < bytes.size(); start += kPiece) {
      const BlockingScope wait(WaitReason::Ranks, "a broadcast from rank 0");
      const auto piece = bytes.subspan(start, std::min(kPiece, bytes.size() - start));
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

  std::unique_ptr<ProcessGroup> split(int group) override {
    return make_mpi_process_group(handle_, group);
  }

  std::unique_ptr<Collectives> collectives(Device& device) override {
    if (size() == 1) return nullptr;
    if (!device.is_gpu()) return make_mpi_collectives(handle_, device, MpiRoute::HostMemory);
    // One rank's non-blocking collective would not match another's blocking one.
    const auto aware = lockstep::all_gather(*this, static_cast<int>(mpi_is_cuda_aware()));
    const bool all_aware = std::ranges::min(aware) == 1;
    return make_mpi_collectives(handle_, device,
                                all_aware ? MpiRoute::DevicePointers : MpiRoute::Staged);
  }

 private:
  MpiHandle handle_;
  // Of the all-reduce in any(), which outlives that call if `meanwhile` throws.
  int anywhere_ = 0;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace

std::unique_ptr<ProcessGroup> make_mpi_process_group(MPI_Comm parent, int group) {
  return std::make_unique<MpiProcessGroup>(parent, group);
}

MPI_Comm mpi_handle_of(const ProcessGroup& communicator) {
  return dynamic_cast<const MpiProcessGroup&>(communicator).handle();
}

}  // namespace lockstep::inline distributed
