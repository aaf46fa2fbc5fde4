// What all the objects on one GPU share: selecting it, and waiting for it.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>
#include <vector>

#include "core/handle.h"
#include "core/progress_tracker.h"
#include "device/stream.h"

namespace lockstep::cuda {

// Throws Error unless `status` is a success. `action` completes "CUDA could not ...".
void check(cudaError_t status, const char* action);

// Watches work on the GPU that waits for other ranks, and so may never end by itself.
class CollectiveMonitor : public AbstractBase {
 public:
  // Notes what the rank waits for until the stream reaches its present end.
  virtual void mark(WaitReason until_here, const std::string& name, Stream& stream) = 0;
  // Abandons the work and throws Error, if it has failed.
  virtual void check_health() = 0;
  // Returns the first mark that is not reached yet, or null. It is valid until the next call.
  virtual const Activity* first_unfinished() = 0;
  // Makes the work's kernels return.
  virtual void abandon() noexcept = 0;
};

class Gpu {
 public:
  // Makes the GPU's context.
  explicit Gpu(int id);

  int id() const { return id_; }

  // CUDA's current device belongs to the thread, so every entry point starts with this. Destructors
  // do too, or they could make a context on GPU 0.
  void select() const noexcept;

  // Polls until `query` returns something other than cudaErrorNotReady. A blocking wait would
  // never learn that another rank has died.
  void await(const std::function<cudaError_t()>& query) const;

  void mark(WaitReason until_here, const std::string& name, Stream& stream) const {
    for (CollectiveMonitor* work : remote_) work->mark(until_here, name, stream);
  }

  // await() polls the watched work for faults. Each bound process group has its own.
  void watch(CollectiveMonitor& work) { remote_.push_back(&work); }
  void unwatch(CollectiveMonitor& work) { std::erase(remote_, &work); }

 private:
  const Activity* first_unfinished() const;

  int id_;
  std::vector<CollectiveMonitor*> remote_;
};

}  // namespace lockstep::cuda
