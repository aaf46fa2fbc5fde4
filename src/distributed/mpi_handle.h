// Ownership of an MPI communicator, and checking of MPI's results.
#pragma once

#include <mpi.h>

#include <array>
#include <utility>

#include "core/error.h"
#include "core/progress_tracker.h"

namespace lockstep::inline distributed {

inline void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI failed: {}. Check the network with `trainer doctor` under the same mpirun.",
       text.data());
}

class MpiHandle {
 public:
  // The ranks of `parent` that give the same color, in the same order.
  explicit MpiHandle(MPI_Comm parent, int color = 0) {
    const BlockingScope wait(WaitReason::Ranks, "the start of an MPI communicator");
    check_mpi(MPI_Comm_split(parent, color, 0, &handle_));
    check_mpi(MPI_Comm_rank(handle_, &rank_));
    check_mpi(MPI_Comm_size(handle_, &size_));
  }
  MpiHandle(const MpiHandle&) = delete;
  MpiHandle& operator=(const MpiHandle&) = delete;
  ~MpiHandle() {
    int has_ended = 0;  // A script's net may keep a context past the script's MPI_Finalize.
    MPI_Finalized(&has_ended);
    if (has_ended == 0) MPI_Comm_free(&handle_);
  }

  operator MPI_Comm() const { return handle_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

 private:
  MPI_Comm handle_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
};

// MPI counts in an int.
inline int mpi_count(Index count) {
  if (!std::in_range<int>(count)) fail("MPI cannot send {} elements at once.", count);
  return static_cast<int>(count);
}

}  // namespace lockstep::inline distributed
