// All the memory that a rank's nets and solver will take, known before any net runs.
#pragma once

#include <string>
#include <vector>

#include "distributed/context.h"
#include "net/net.h"

namespace lockstep::inline net {

// What a solver takes beside its nets, in bytes.
struct SolverMemory {
  Index optimizer = 0;     // Its histories and average, which it has already.
  Index weights_copy = 0;  // On the device.
  // On the host, which never holds these two at the same time.
  Index snapshot = 0;
  Index loading = 0;
  Index loaded = 0;  // The part of `loading` that has been read already.
};

class MemoryBudget {
 public:
  MemoryBudget(Net& first, const Request& request, const std::vector<Net*>& tests,
               const SolverMemory& solver);

  void set_snapshot_bytes(Index bytes) { solver_.snapshot = bytes; }

  // On the device, which for the CPU includes what is on the host.
  Index total() const { return fixed_bytes() + blobs_.total(); }
  // "Planned memory of a rank: ...".
  std::string summary() const;

  // Why the plan passes a limit of the rank's device or host, and a batch size that would fit.
  // Empty if it passes none. All ranks call this together.
  std::string excess(const Context& context) const;
  // Takes the memory that the programs share, so that none of them has to grow it.
  void reserve(Executor& executor) const;

 private:
  struct Blobs {
    Index total() const { return persistent + scratch; }
    Blobs beside(Blobs other) const {
      return {persistent + other.persistent, std::max(scratch, other.scratch)};
    }

    Index persistent = 0;  // Inputs, outputs and the feeds' buffers.
    Index scratch = 0;     // All programs share it.
  };

  Blobs blobs_of(const CompiledNet& plan, const Net& net) const;
  Index file_bytes() const { return std::max(solver_.snapshot, solver_.loading); }
  Index fixed_bytes() const;
  bool fits(Index batch_size, Index limit) const;
  std::string batch_remedy(Index limit) const;

  Net& first_;
  Request request_;
  SolverMemory solver_;
  bool on_gpu_;
  Index weights_ = 0;
  Index gradients_ = 0;
  Index sources_ = 0;
  Index pinned_ = 0;  // The feeds' buffers on the host of a GPU.
  std::array<Index, kStreamCount> workspaces_{};
  Blobs tests_;
  Blobs blobs_;  // With those of the tests.
};

// Weights and histories are allocated before there is a plan, and a host that is short of memory
// kills a process without a word. So these throw Error first. All ranks call them together.
void require_room_for_weights(const Net& net);
void require_room_on_device(const Net& net, Index bytes);

}  // namespace lockstep::inline net
