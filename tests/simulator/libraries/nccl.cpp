// NCCL's entry points.
#include <cstring>

#include "simulator/libraries/communicator.h"
#include "simulator/streams.h"

namespace lockstep::simulator {
namespace {

thread_local const char* last_nccl_error = "";
thread_local int open_groups = 0;

ncclResult_t nccl_call(std::string_view name, const auto& body) {
  return api_call(name, ncclSystemError, body);
}

// NCCL tells GPUs apart by their host too, and NCCL_HOSTID replaces that.
Uuid identity_of_current_gpu(Machine& machine) {
  Uuid identity = machine.gpus()[machine.current_gpu()];
  if (const char* const host = std::getenv("NCCL_HOSTID")) {
    const std::size_t hash = std::hash<std::string_view>()(host);
    std::memcpy(&identity[8], &hash, sizeof hash);
  }
  return identity;
}

}  // namespace
}  // namespace lockstep::simulator

using namespace lockstep::simulator;
using lockstep::Index;

// NOLINTBEGIN(readability-identifier-naming)
const char* ncclGetLastError(ncclComm_t /*communicator*/) { return last_nccl_error; }

ncclResult_t ncclGroupStart() {
  ++open_groups;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return nccl_call(__func__, [&](Machine& /*machine*/) {
    require(open_groups > 0, "no group is open");
    --open_groups;
  });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return nccl_call(__func__, [&](Machine& /*machine*/) {
    *id = {};
    make_meeting_place().copy(id->internal, sizeof id->internal);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank) {
  return nccl_call(__func__, [&](Machine& machine) {
    require_captures_allow_call();
    id.internal[sizeof id.internal - 1] = '\0';
    const auto communicator = std::make_shared<Communicator>(id.internal, ranks, rank);
    const bool has_own_gpu = communicator->join(identity_of_current_gpu(machine));
    close_meeting_place(id.internal);
    if (!has_own_gpu) {
      last_nccl_error = "Duplicate GPU detected";
      return ncclInvalidUsage;
    }
    *handle = machine.add<ncclComm_t>(communicator);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return nccl_call(__func__, [&](Machine& machine) {
    Communicator& communicator = machine.use<Communicator>(handle);
    machine.wait(machine.scheduler.end_of(communicator.gpu));
    require(!machine.any_of<ExecutableGraph>(
                [&](const ExecutableGraph& graph) { return graph.uses(&communicator); }),
            "NCCL would wait for ever, since a graph with its collectives still exists");
    communicator.leave();
    machine.destroy<Communicator>(handle);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return nccl_call(__func__, [&](Machine& machine) {
    machine.use<Communicator>(handle).leave();
    machine.destroy<Communicator>(handle);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return nccl_call(__func__, [&](Machine& machine) {
    *state = machine.find<Communicator>(handle)->has_lost_a_rank() ? ncclRemoteError : ncclSuccess;
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream_handle) {
  return nccl_call(__func__, [&](Machine& machine) {
    machine.use<Communicator>(handle);
    const auto communicator = machine.find<Communicator>(handle);
    Stream& stream = use_stream(stream_handle);
    const AllReduceForm form{static_cast<Index>(count), type, stream.is_capturing()};
    const Address source = address_of(from);
    const Address destination = address_of(to);
    const Index bytes = form.count * element_bytes(type);
    require(open_groups == 0, "a collective within a group is not simulated");
    require(reduction == ncclSum, "only NCCL's sum is simulated");
    require(source == destination || std::abs(source - destination) >= bytes,
            "an all-reduce overlaps itself, and is not in place");
    stream.enqueue({.name = "NCCL all-reduce",
                    .bytes = 2 * bytes,
                    .poll =
                        [=](MemoryAccess& memory) {
                          return communicator->poll(form, source, destination, memory);
                        },
                    .communicator = communicator.get()});
  });
}
// NOLINTEND(readability-identifier-naming)
