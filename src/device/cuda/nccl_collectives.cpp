#include "device/cuda/nccl_collectives.h"

#include "core/error.h"
#include "device/cuda/cuda_streams.h"
#include "device/cuda/libraries.h"
#include "device/cuda/memory.h"
#include "device/cuda/nccl_communicators.h"

namespace lockstep::cuda {
namespace {

class NcclSum final : public Routine {
 public:
  NcclSum(const NcclCommunicators& communicators, const AllReduce& sum)
      : communicators_(communicators), sum_(sum) {}

  void enqueue(Stream& stream, void* /*workspace*/) override {
    if (sum_.count == 0) return;
    const ncclDataType_t type = sum_.type == DataType::Float64 ? ncclDouble : ncclFloat;
    check(ncclAllReduce(sum_.source, sum_.destination, sum_.count, type, ncclSum,
                        communicators_.of(sum_.channel), select(stream)),
          "start a sum over the ranks");
  }

 private:
  const NcclCommunicators& communicators_;
  AllReduce sum_;
};

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(Gpu& gpu, const Peers& peers) : communicators_(gpu, peers) {}

  std::string description() const override { return "NCCL " + nccl_version(); }

  std::unique_ptr<Routine> plan(const AllReduce& sum) override {
    return std::make_unique<NcclSum>(communicators_, sum);
  }

 private:
  NcclCommunicators communicators_;
};

// NCCL opens its connections at the first sum, so a broken network shows here and not in training.
void count_ranks(Collectives& collectives, Channel channel, const Gpu& gpu, int expected) {
  const Buffer buffer = allocate(gpu, sizeof(float), Memory::Device);
  const auto stream = make_stream(gpu, Urgency::Normal);
  float count = 1;
  stream->copy(buffer.get(), &count, sizeof count);
  collectives.plan({buffer.get(), buffer.get(), 1, DataType::Float32, channel})
      ->enqueue(*stream, nullptr);
  stream->copy(&count, buffer.get(), sizeof count);
  stream->synchronize();
  if (count != static_cast<float>(expected)) {
    fail(
        "NCCL added a 1 from each of {} and got {}. Try NCCL_P2P_DISABLE=1, and run with "
        "NCCL_DEBUG=INFO.",
        counted(expected, "rank"), count);
  }
}

}  // namespace

std::unique_ptr<Collectives> connect_nccl(Gpu& gpu, const Peers& peers) {
  auto collectives = std::make_unique<NcclCollectives>(gpu, peers);
  for (const Channel channel : {Channel::Inline, Channel::Background}) {
    count_ranks(*collectives, channel, gpu, peers.size);
  }
  return collectives;
}

}  // namespace lockstep::cuda
