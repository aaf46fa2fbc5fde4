#include "device/cuda/nccl_transport.h"

#include <algorithm>

#include "core/error.h"
#include "device/cuda/cuda_streams.h"
#include "device/cuda/libraries.h"
#include "device/cuda/nccl_communicators.h"

namespace lockstep::cuda {
namespace {

ncclDataType_t nccl_type(DataType type) {
  switch (type) {
    case DataType::Float32: return ncclFloat;
    case DataType::Float64: return ncclDouble;
    case DataType::Int32: return ncclInt32;
    case DataType::Byte: return ncclUint8;
    case DataType::BFloat16: return ncclBfloat16;
    case DataType::Float16: return ncclHalf;
  }
  fail("NCCL has no type for the DataType {}.", static_cast<int>(type));
}

class NcclCollective final : public Routine {
 public:
  NcclCollective(NcclCommunicators& communicators, Collective collective)
      : communicators_(communicators), collective_(std::move(collective)) {
    // NCCL has single calls for even parts.
    std::vector<Index>& counts = collective_.counts;
    if (counts.empty() || std::ranges::min(counts) != std::ranges::max(counts)) return;
    collective_.count = counts.front();
    counts.clear();
  }

  void enqueue(Stream& stream, void* /*workspace*/) override {
    if (collective_.counts.empty() && collective_.count == 0) return;
    communicators_.mark(WaitReason::Device, collective_.name, stream);
    // NCCL connects to its peers in the first call.
    const BlockingScope wait(WaitReason::Ranks, collective_.name);
    ncclComm_t communicator = communicators_.of(collective_.channel);
    check(collective_.counts.empty() ? launch(communicator, select(stream))
                                     : launch_uneven(communicator, select(stream)),
          "start an exchange between the ranks");
    communicators_.mark(WaitReason::Ranks, collective_.name, stream);
  }

 private:
  ncclResult_t launch(ncclComm_t communicator, cudaStream_t stream) const {
    using Kind = Collective::Kind;
    const void* const source = collective_.source;
    void* const destination = collective_.destination;
    const Index count = collective_.count;
    const ncclDataType_t type = nccl_type(collective_.type);
    const int peer = collective_.peer;
    switch (collective_.kind) {
      case Kind::AllReduce:
        return ncclAllReduce(source, destination, count, type, ncclSum, communicator, stream);
      case Kind::Broadcast:
        return ncclBroadcast(source, destination, count, type, peer, communicator, stream);
      case Kind::AllGather:
        return ncclAllGather(source, destination, count, type, communicator, stream);
      case Kind::ReduceScatter:
        return ncclReduceScatter(source, destination, count, type, ncclSum, communicator, stream);
      case Kind::Send: return ncclSend(source, count, type, peer, communicator, stream);
      case Kind::Receive: return ncclRecv(destination, count, type, peer, communicator, stream);
    }
    return ncclInvalidArgument;
  }

  // Each rank's part is a broadcast from it or a reduction to it, and a group launches all as one.
  ncclResult_t launch_uneven(ncclComm_t communicator, cudaStream_t stream) const {
    const auto* const source = static_cast<const std::byte*>(collective_.source);
    auto* const destination = static_cast<std::byte*>(collective_.destination);
    const ncclDataType_t type = nccl_type(collective_.type);
    ncclResult_t status = ncclGroupStart();
    if (status != ncclSuccess) return status;
    for (int root = 0; root < std::ssize(collective_.counts) && status == ncclSuccess; ++root) {
      const Index count = collective_.counts[root];
      if (count == 0) continue;
      const Index offset = collective_.offset_of(root) * size_of(collective_.type);
      status =
          collective_.kind == Collective::Kind::AllGather
              ? ncclBroadcast(source, destination + offset, count, type, root, communicator, stream)
              : ncclReduce(source + offset, destination, count, type, ncclSum, root, communicator,
                           stream);
    }
    const ncclResult_t launched = ncclGroupEnd();
    return status != ncclSuccess ? status : launched;
  }

  NcclCommunicators& communicators_;
  Collective collective_;
};

class NcclTransport final : public Transport {
 public:
  NcclTransport(Gpu& gpu, const Peers& peers) : communicators_(gpu, peers) {}

  std::string description() const override { return "NCCL " + nccl_version(); }

  std::unique_ptr<Routine> plan(const Collective& collective) override {
    return std::make_unique<NcclCollective>(communicators_, collective);
  }

 private:
  NcclCommunicators communicators_;
};

}  // namespace

std::unique_ptr<Transport> connect_nccl(Gpu& gpu, const Peers& peers) {
  return std::make_unique<NcclTransport>(gpu, peers);
}

}  // namespace lockstep::cuda
