// What a process computes with: its group of ranks, its device, and its threads and memory.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/gpu_backend.h"
#include "distributed/process_group.h"
#include "lockstep/model.h"

namespace lockstep::inline distributed {

class Job;

// What a user has asked for on behalf of all ranks. A DeviceChoice is one rank's answer to it.
struct DeviceRequest {
  enum class Mode { Any, Cpu, Gpu };

  Mode mode = Mode::Any;
  std::vector<int> ids;
  std::string origin;       // What asked for this, for messages: "--gpu", "solver.prototxt:12".
  bool all = false;         // Every visible GPU, in place of `ids`.
  bool binds_world = true;  // False for ranks that exchange no device arrays.
  // This rank's own choice. If every rank has one, they replace `ids`.
  std::optional<int> own_gpu = {};
  std::optional<double> timeout = {};  // The watchdog's, in seconds.
};

// A context owns its device and its `world`, a split of the group that it was made from. So several
// contexts can live side by side, and the exchanges of one never match those of another. It must
// outlive all that is made on its device, and serves one thread at a time.
class Context {
 public:
  // Gives each rank a device, binds `world` to it, tests the connection and logs who took what.
  // All ranks call this together. The launcher's choice of GPUs replaces the request's ids.
  Context(ProcessGroup& ranks, const DeviceRequest& request);
  // Does the same for all ranks of a job, after giving the job the request's timeout.
  Context(Job& job, const DeviceRequest& request);
  // One rank without MPI. It logs nothing, and costs no more than opening the device.
  explicit Context(const DeviceChoice& choice);
  // Adopts a device, and leaves `world` unbound. All ranks call this together.
  Context(ProcessGroup& ranks, std::unique_ptr<Device> opened);

  // Returns a context of one rank on the same device, for another thread. The two share their
  // memory. Any thread may call this at any time.
  Context reopen() const;

  // Binds `world`, or a split of it, to the device, and tests the connection. All ranks of that
  // group call this together.
  void bind(ProcessGroup& group) const;

  std::unique_ptr<Device> device;

 private:
  std::unique_ptr<ProcessGroup> group_;  // After the device, so that it is destroyed first.

 public:
  ProcessGroup& world = *group_;
  Backend backend = Backend::Mpi;  // What to bind a split of `world` with.
  bool hides_peers = false;  // Whether NCCL joins ranks of a host that see only their own GPUs.
  int gpu_sharers = 1;       // The ranks on this rank's GPU.
  std::optional<int> gpu;    // The device's id, if it is a GPU.
  int cpu_threads = 0;       // The threads that compute, if the device is the CPU.
  int loader_threads = 1;
  // LOCKSTEP_MEMORY_LIMIT, or else what the GPU had free. memory_share.h has the host's limits.
  Index memory_bytes = std::numeric_limits<Index>::max();
};

// Returns lines that say which rank took which device. All ranks call this together.
std::vector<std::string> rank_table(const Context& context);

}  // namespace lockstep::inline distributed
