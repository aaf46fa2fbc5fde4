// The ranks of one NCCL communicator, which meet in shared memory. MPI has no part in it, so the
// simulator serves a program with any MPI, or none.
#pragma once

#include <nccl.h>

#include <atomic>
#include <optional>
#include <span>

#include "simulator/machine.h"

namespace lockstep::simulator {

// What the ranks of a collective, or both ends of a message, must agree on.
struct CollectiveForm {
  enum class Kind { AllReduce, Broadcast, Reduce, AllGather, ReduceScatter, Message };

  bool operator==(const CollectiveForm&) const = default;
  bool sums() const {
    return kind == Kind::AllReduce || kind == Kind::Reduce || kind == Kind::ReduceScatter;
  }

  Kind kind;
  Index count;
  ncclDataType_t type;
  int root;  // The rank that a broadcast is from or a reduction is for. A message's sender.
  bool is_captured;
};

// One array's way between the ranks. An all-gather or a reduce-scatter has one for each root.
struct Transfer {
  CollectiveForm form;
  std::optional<Address> source;       // If this rank gives an array.
  std::optional<Address> destination;  // If it gets one.
  int receiver = 0;                    // Only a message has one.
};

Index nccl_type_bytes(ncclDataType_t type);

// The path of a new, empty file in memory, which lasts no longer than this process.
std::string make_meeting_place();
// Does nothing in another process than the one that made it.
void close_meeting_place(const std::string& path);

// A large collective goes in rounds. In each, a rank posts a piece of its array, waits until all
// have, and sums or copies the pieces. No rank can be two rounds ahead, so two buffers each are
// enough. A message goes through its sender's outbox, and a send ends only once it is received.
class Communicator : public Object {
 public:
  static constexpr const char* kNoun = "communicator";

  Communicator(const std::string& meeting_place, int ranks, int rank);
  ~Communicator() override;

  // Waits for all ranks. Returns false if two of them have the same GPU.
  bool join(const Uuid& gpu_identity);
  void leave();

  int ranks() const { return ranks_; }
  int rank() const { return rank_; }

  // Advances the transfers of one call, and says whether they have ended. Throws Fault if the ranks
  // disagree.
  bool poll(std::span<const Transfer> transfers, MemoryAccess& memory);
  // Whether a collective waits for a rank that has left.
  bool has_lost_a_rank() const { return has_lost_a_rank_; }

 private:
  struct Slot;

  Slot& slot(int rank) const;
  // Each advances the piece of `count` elements that starts at moved_, and says if it is done.
  bool poll_round(const Transfer& transfer, Index count, MemoryAccess& memory);
  bool poll_send(const Transfer& transfer, Index count, MemoryAccess& memory);
  bool poll_receive(const Transfer& transfer, Index count, MemoryAccess& memory);
  bool have_all_posted();
  void require_same_order_as(int late_rank) const;
  void require_same_form(const CollectiveForm& own, int rank, const CollectiveForm& other) const;
  void sum_pieces(const CollectiveForm& form, Index count, std::byte* result) const;

  int ranks_;
  int rank_;
  Pages shared_;
  Index rounds_ = 0;          // That this rank has completed.
  std::size_t transfer_ = 0;  // The present one of its call.
  Index moved_ = 0;           // Elements of that transfer.
  bool is_sending_ = false;   // Whether the present piece has gone into the outbox.
  bool has_lost_a_rank_ = false;
};

}  // namespace lockstep::simulator
