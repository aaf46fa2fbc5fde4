// NCCL's entry points.
#include <cstring>

#include "simulator/libraries/communicator.h"
#include "simulator/streams.h"

namespace lockstep::simulator {
namespace {

thread_local const char* last_nccl_error = "";
thread_local int open_groups = 0;
// The calls of the open group, which reach their streams only when it ends.
thread_local std::vector<std::pair<cudaStream_t, Operation>> grouped_calls;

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

struct NcclArguments {
  CollectiveForm::Kind kind;
  const void* from;
  void* to;
  std::size_t count;
  ncclDataType_t type;
  int peer = 0;  // The root, or the other end of a message.
  ncclRedOp_t reduction = ncclSum;
};

void require_in_place_or_apart(Address part, Index part_bytes, Address whole, Index whole_bytes,
                               Index offset_in_place) {
  require(
      part == whole + offset_in_place || part + part_bytes <= whole || whole + whole_bytes <= part,
      "a collective overlaps itself, and is not in place");
}

std::vector<Transfer> transfers_of(const NcclArguments& call, int rank, int ranks,
                                   bool is_captured) {
  using Kind = CollectiveForm::Kind;
  const Address from = address_of(call.from);
  const Address to = address_of(call.to);
  const auto count = static_cast<Index>(call.count);
  const Index bytes = count * nccl_type_bytes(call.type);
  const auto form = [&](int root) {
    return CollectiveForm{call.kind, count, call.type, root, is_captured};
  };
  const auto on = [&](int owner, Address address) {
    return rank == owner ? std::optional(address) : std::nullopt;
  };
  std::vector<Transfer> transfers;
  switch (call.kind) {
    case Kind::AllReduce:
      require_in_place_or_apart(from, bytes, to, bytes, 0);
      return {{form(0), from, to}};
    case Kind::Broadcast:
      if (rank == call.peer) require_in_place_or_apart(from, bytes, to, bytes, 0);
      return {{form(call.peer), on(call.peer, from), to}};
    case Kind::Reduce:
      if (rank == call.peer) require_in_place_or_apart(from, bytes, to, bytes, 0);
      return {{form(call.peer), from, on(call.peer, to)}};
    case Kind::AllGather:
      require_in_place_or_apart(from, bytes, to, ranks * bytes, rank * bytes);
      for (int root = 0; root < ranks; ++root)
        transfers.push_back({form(root), on(root, from), to + root * bytes});
      break;
    case Kind::ReduceScatter:
      require_in_place_or_apart(to, bytes, from, ranks * bytes, rank * bytes);
      for (int root = 0; root < ranks; ++root)
        transfers.push_back({form(root), from + root * bytes, on(root, to)});
      break;
    case Kind::Message:
      require(open_groups == 0 && call.peer != rank,
              "a message within a group, or to its own rank, is not simulated");
      if (call.from != nullptr) return {{form(rank), from, std::nullopt, call.peer}};
      return {{form(call.peer), std::nullopt, to}};
  }
  return transfers;
}

ncclResult_t start_exchange(std::string_view function, const char* operation_name,
                            const NcclArguments& call, ncclComm_t handle,
                            cudaStream_t stream_handle) {
  return nccl_call(function, [&](Machine& machine) {
    machine.use<Communicator>(handle);
    const auto communicator = machine.find<Communicator>(handle);
    Stream& stream = use_stream(stream_handle);
    const int ranks = communicator->ranks();
    require(call.reduction == ncclSum, "only NCCL's sum is simulated");
    require(0 <= call.peer && call.peer < ranks, "there is no rank {} among {}", call.peer, ranks);
    const std::vector<Transfer> transfers =
        transfers_of(call, communicator->rank(), ranks, stream.is_capturing());
    Operation operation{
        .name = operation_name,
        .bytes =
            2 * std::ssize(transfers) * static_cast<Index>(call.count) * nccl_type_bytes(call.type),
        .poll = [=](MemoryAccess& memory) { return communicator->poll(transfers, memory); },
        .communicator = communicator.get()};
    if (open_groups == 0) return stream.enqueue(std::move(operation));
    grouped_calls.emplace_back(stream_handle, std::move(operation));
  });
}

}  // namespace
}  // namespace lockstep::simulator

using namespace lockstep::simulator;

// NOLINTBEGIN(readability-identifier-naming)
const char* ncclGetLastError(ncclComm_t /*communicator*/) { return last_nccl_error; }

ncclResult_t ncclGroupStart() {
  ++open_groups;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return nccl_call(__func__, [&](Machine& /*machine*/) {
    require(open_groups > 0, "no group is open");
    if (--open_groups > 0) return;
    for (auto& [stream, operation] : std::exchange(grouped_calls, {}))
      use_stream(stream).enqueue(std::move(operation));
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
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return start_exchange(__func__, "NCCL all-reduce",
                        {CollectiveForm::Kind::AllReduce, from, to, count, type, 0, reduction},
                        handle, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t handle, cudaStream_t stream) {
  return start_exchange(__func__, "NCCL broadcast",
                        {CollectiveForm::Kind::Broadcast, from, to, count, type, root}, handle,
                        stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t handle, cudaStream_t stream) {
  return start_exchange(__func__, "NCCL reduce",
                        {CollectiveForm::Kind::Reduce, from, to, count, type, root, reduction},
                        handle, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return start_exchange(__func__, "NCCL all-gather",
                        {CollectiveForm::Kind::AllGather, from, to, count, type}, handle, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return start_exchange(__func__, "NCCL reduce-scatter",
                        {CollectiveForm::Kind::ReduceScatter, from, to, count, type, 0, reduction},
                        handle, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return start_exchange(__func__, "NCCL send",
                        {CollectiveForm::Kind::Message, from, nullptr, count, type, peer}, handle,
                        stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return start_exchange(__func__, "NCCL receive",
                        {CollectiveForm::Kind::Message, nullptr, to, count, type, peer}, handle,
                        stream);
}
// NOLINTEND(readability-identifier-naming)
