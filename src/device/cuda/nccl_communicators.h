// A rank's NCCL communicators, from their start to their orderly end or their abort.
#pragma once

#include <nccl.h>

#include <list>
#include <vector>

#include "device/collective.h"
#include "device/cuda/gpu.h"

namespace lockstep::cuda {

// Throws Error unless `status` is a success. `action` completes "NCCL could not ...".
void check(ncclResult_t status, const char* action);

// The communicators are of the blocking kind. One thread at a time issues their work and polls for
// its faults, so no thread is inside NCCL when they are aborted.
class NcclCommunicators final : public CollectiveMonitor {
 public:
  // All ranks call this together.
  NcclCommunicators(Gpu& gpu, const Peers& peers);
  ~NcclCommunicators() override;

  // Both channels share one communicator if NCCL cannot keep two in order.
  ncclComm_t of(Channel channel) const;

  void mark(WaitReason until_here, const std::string& name, Stream& stream) override;
  void check_health() override;
  const Activity* first_unfinished() override;
  void abandon() noexcept override;

 private:
  explicit NcclCommunicators(Gpu& gpu);
  void require_open() const;

  struct Started {
    Activity activity;
    std::unique_ptr<Event> ended;
  };

  Gpu& gpu_;
  std::list<Started> started_;
  std::list<Started> spare_;
  std::vector<Handle<ncclComm_t, ncclCommDestroy>> handles_;
};

}  // namespace lockstep::cuda
