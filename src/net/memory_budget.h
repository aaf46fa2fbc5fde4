// All the memory that a rank's nets and solver will take, known before any net runs.
#pragma once

#include <string>
#include <vector>

#include "distributed/context.h"
#include "net/net.h"

namespace lockstep::inline net {

// What a solver takes beside its nets, in bytes.
struct SolverMemory {
  Index optimizer = 0;     // Its histories and its average of the weights.
  Index weights_copy = 0;  // On the device.
  // The host never holds a snapshot and a file that it loads at the same time.
  Index snapshot = 0;
  Index loading = 0;
  Index loaded = 0;  // The part of `loading` that has been read already.
};

// The nets need not be allocated. A plan lists what compile() and the stores would really take.
class MemoryBudget {
 public:
  MemoryBudget(const Net& first, const ProgramKey& key, const std::vector<Net*>& tests,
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

    Index persistent = 0;  // Inputs, outputs, states and the prefetchers' buffers.
    Index scratch = 0;     // All programs share it.
  };

  Blobs blobs_of(const CompiledGraph& plan, const Net& net) const;
  Index file_bytes() const { return std::max(solver_.snapshot, solver_.loading); }
  Index fixed_bytes() const;
  bool fits(Index batch_size, Index limit) const;
  std::string batch_remedy(Index limit) const;

  const Net& first_;
  ProgramKey key_;
  SolverMemory solver_;
  bool on_gpu_;
  Index weights_ = 0;
  Index gradients_ = 0;
  Index sources_ = 0;
  Index pinned_ = 0;  // The prefetchers' buffers on the host of a GPU.
  std::array<Index, kStreamCount> workspaces_{};
  Blobs tests_;
  Blobs blobs_;  // With those of the tests.
};

// A host that is short of memory kills a process without a word, so this throws Error first. It is
// for nets that are allocated without a MemoryBudget. All ranks call it together.
void require_room_for_weights(const Net& net);

// Runs `allocate`, and names the layer with the largest weights in any Error from it.
void blame_largest_layer(const NetInfo& net, const std::function<void()>& allocate);

}  // namespace lockstep::inline net
