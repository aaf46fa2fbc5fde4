#include "device/cuda/nccl_communicators.h"

#include <chrono>
#include <cstdlib>
#include <exception>
#include <future>
#include <thread>
#include <utility>

#include "core/error.h"
#include "device/cuda/capture.h"
#include "device/cuda/cuda_streams.h"

namespace lockstep::cuda {
namespace {

constexpr std::chrono::seconds kAbortTimeout{5};
constexpr auto kGraceForFailingRank = 2 * kAbortTimeout;

const char* remedy(ncclResult_t status) {
  switch (status) {
    case ncclSystemError:
      return "Between hosts, name their network interface in NCCL_SOCKET_IFNAME. In a container, "
             "allow more shared memory (--shm-size=1g). NCCL_DEBUG=INFO shows which is at fault.";
    case ncclRemoteError:
      return "Another rank has died or cannot be reached: see its log, check NCCL_SOCKET_IFNAME, "
             "and run with NCCL_DEBUG=INFO.";
    case ncclUnhandledCudaError:
      return "The GPU may be full, or Slurm's --gpu-bind may hide its peers. NCCL_DEBUG=INFO shows "
             "the call that failed.";
    case ncclInProgress: return "Unset NCCL_COMM_BLOCKING.";
    default: return "Run with NCCL_DEBUG=INFO to see why.";
  }
}

// Two communicators on one GPU can deadlock, unless NCCL orders their launches as the host did.
bool orders_launches() {
  int version = 0;
  check(ncclGetVersion(&version), "tell its version");
  const char* const setting = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");  // A Job sets it.
  return version >= NCCL_VERSION(2, 26, 0) && setting != nullptr &&
         std::strtol(setting, nullptr, 0) != 0;
}

// Rank 0 decides how many communicators there are, and names them.
std::vector<ncclUniqueId> agree_on_ids(const Peers& peers) {
  const bool ordered = orders_launches();
  int count = ordered ? 2 : 1;
  peers.broadcast(std::as_writable_bytes(std::span(&count, 1)));
  if (count > 1 && !ordered) {
    fail(
        "NCCL orders its launches on rank 0 but not on rank {}. Give all ranks the same NCCL and "
        "the same NCCL_LAUNCH_ORDER_IMPLICIT.",
        peers.rank);
  }
  std::vector<ncclUniqueId> ids(count);
  if (peers.rank == 0) {
    for (ncclUniqueId& id : ids) check(ncclGetUniqueId(&id), "listen for the other ranks");
  }
  peers.broadcast(std::as_writable_bytes(std::span(ids)));
  return ids;
}

}  // namespace

void check(ncclResult_t status, const char* action) {
  if (status == ncclSuccess) return;
  std::string_view detail = ncclGetLastError(nullptr);
  if (detail.empty()) detail = ncclGetErrorString(status);
  fail("NCCL could not {} ({}). {}", action, detail, remedy(status));
}

NcclCommunicators::NcclCommunicators(Gpu& gpu) : gpu_(gpu) { gpu_.watch(*this); }

// It delegates so that the destructor runs even if only some of the communicators were made.
NcclCommunicators::NcclCommunicators(Gpu& gpu, const Peers& peers) : NcclCommunicators(gpu) {
  gpu_.select();
  for (const ncclUniqueId& id : agree_on_ids(peers)) {
    const BlockingScope wait(WaitReason::Ranks, "the start of NCCL");
    ncclComm_t handle = nullptr;
    check(ncclCommInitRank(&handle, peers.size, id, peers.rank), "connect the ranks");
    handles_.emplace_back(handle);
  }
}

NcclCommunicators::~NcclCommunicators() {
  gpu_.unwatch(*this);
  gpu_.select();
  // An orderly end waits for the other ranks, which a failing rank cannot count on.
  if (std::uncaught_exceptions() > 0) abandon();
  const BlockingScope wait(WaitReason::Ranks, "the end of NCCL");
  handles_.clear();
}

void NcclCommunicators::require_open() const {
  if (handles_.empty()) fail("NCCL was shut down by an earlier fault. Restart the job.");
}

ncclComm_t NcclCommunicators::of(Channel channel) const {
  require_open();
  return (channel == Channel::Inline ? handles_.front() : handles_.back()).get();
}

void NcclCommunicators::mark(WaitReason until_here, const std::string& name, Stream& stream) {
  require_open();  // A graph would still launch, and leave its collectives undone.
  if (is_capturing(stream)) return;  // The graph is marked as a whole.
  if (spare_.empty()) first_unfinished();
  if (spare_.empty()) spare_.push_back({{}, make_event(gpu_, Timing::Off)});
  started_.splice(started_.end(), spare_, spare_.begin());
  Started& own = started_.back();
  own.activity = {until_here, name, BlockingScope::current_iteration()};
  stream.record(*own.ended);
}

const Activity* NcclCommunicators::first_unfinished() {
  while (!started_.empty() && started_.front().ended->reached())
    spare_.splice(spare_.end(), started_, started_.begin());
  return started_.empty() ? nullptr : &started_.front().activity;
}

void NcclCommunicators::check_health() {
  for (const auto& handle : handles_) {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(handle.get(), &state), "report its state");
    if (state == ncclSuccess) continue;
    abandon();
    // A rank that fails aborts NCCL before it can report why, and its message should end the job.
    if (std::uncaught_exceptions() == 0) std::this_thread::sleep_for(kGraceForFailingRank);
    return check(state, "finish an exchange between the ranks");
  }
}

// An abort ends the kernels at once, but may then wait for the other ranks on this host to abort
// too. They learn of the fault only after this rank has unwound, so it gets a thread of its own.
void NcclCommunicators::abandon() noexcept {
  if (handles_.empty()) return;
  std::packaged_task<void()> abort(
      [id = gpu_.id(), handles = std::exchange(handles_, {})]() mutable {
        cudaSetDevice(id);
        ncclGroupStart();  // Alone, one abort would wait for the other communicator's kernels.
        for (auto& handle : handles) ncclCommAbort(handle.release());
        ncclGroupEnd();
      });
  const std::future<void> aborted = abort.get_future();
  std::thread(std::move(abort)).detach();
  aborted.wait_for(kAbortTimeout);
}

}  // namespace lockstep::cuda
