// The ranks of one NCCL communicator, which meet in shared memory. MPI has no part in it, so the
// simulator serves a program with any MPI, or none.
#pragma once

#include <nccl.h>

#include <atomic>

#include "simulator/machine.h"

namespace lockstep::simulator {

// What all ranks must agree on.
struct AllReduceForm {
  bool operator==(const AllReduceForm&) const = default;

  Index count;
  ncclDataType_t type;
  bool is_captured;
};

Index element_bytes(ncclDataType_t type);

// The path of a new, empty file in memory, which lasts no longer than this process.
std::string make_meeting_place();
// Does nothing in another process than the one that made it.
void close_meeting_place(const std::string& path);

// A large collective goes in rounds. In each, a rank posts a piece of its array, waits until all
// have, and sums the pieces. No rank can be two rounds ahead, so two buffers each are enough.
class Communicator : public Object {
 public:
  static constexpr const char* kNoun = "communicator";

  Communicator(const std::string& meeting_place, int ranks, int rank);
  ~Communicator() override;

  // Waits for all ranks. Returns false if two of them have the same GPU.
  bool join(const Uuid& gpu_identity);
  void leave();

  // Advances an all-reduce, and says whether it has ended. Throws Fault if the ranks disagree.
  bool poll(AllReduceForm form, Address source, Address destination, MemoryAccess& memory);
  // Whether a collective waits for a rank that has left.
  bool has_lost_a_rank() const { return has_lost_a_rank_; }

 private:
  struct Slot;

  Slot& slot(int rank) const;
  bool have_all_posted();
  void require_same_order_as(int late_rank) const;
  void sum_pieces(AllReduceForm form, Index count, std::byte* result) const;

  int ranks_;
  int rank_;
  Pages shared_;
  Index rounds_ = 0;  // That this rank has completed.
  Index summed_ = 0;  // Elements of the present collective.
  bool has_lost_a_rank_ = false;
};

}  // namespace lockstep::simulator
