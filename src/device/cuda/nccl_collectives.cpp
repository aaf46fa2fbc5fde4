#include "device/cuda/nccl_collectives.h"

#include "core/error.h"
#include "device/cuda/cuda_streams.h"
#include "device/cuda/libraries.h"
#include "device/cuda/nccl_communicators.h"

namespace lockstep::cuda {
namespace {

class NcclSum final : public Routine {
 public:
  NcclSum(NcclCommunicators& communicators, AllReduce sum)
      : communicators_(communicators), sum_(std::move(sum)) {}

  void enqueue(Stream& stream, void* /*workspace*/) override {
    if (sum_.count == 0) return;
    const ncclDataType_t type = sum_.type == DataType::Float64    ? ncclDouble
                                : sum_.type == DataType::BFloat16 ? ncclBfloat16
                                                                  : ncclFloat;
    communicators_.mark(WaitReason::Device, sum_.name, stream);
    const BlockingScope wait(WaitReason::Ranks,
                             sum_.name);  // NCCL connects to its peers in the first call.
    check(ncclAllReduce(sum_.source, sum_.destination, sum_.count, type, ncclSum,
                        communicators_.of(sum_.channel), select(stream)),
          "start a sum over the ranks");
    communicators_.mark(WaitReason::Ranks, sum_.name, stream);
  }

 private:
  NcclCommunicators& communicators_;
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

}  // namespace

std::unique_ptr<Collectives> connect_nccl(Gpu& gpu, const Peers& peers) {
  return std::make_unique<NcclCollectives>(gpu, peers);
}

}  // namespace lockstep::cuda
