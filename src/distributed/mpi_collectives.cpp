#include "distributed/mpi_collectives.h"

#include "distributed/mpi_handle.h"
#include "kernels/typed_pointer.h"

namespace lockstep::inline distributed {
namespace {

void add_bfloat16(void* more, void* totals, int* count, MPI_Datatype* /*type*/) {
  const TypedPointer sums(totals, DataType::BFloat16);
  for (int i = 0; i < *count; ++i) sums.set(i, sums[i] + TypedPointer(more, DataType::BFloat16)[i]);
}

MPI_Op sum_of(DataType type) {
  if (type != DataType::BFloat16) return MPI_SUM;
  static const MPI_Op kSum = [] {  // It lasts until MPI ends.
    MPI_Op made = MPI_OP_NULL;
    check_mpi(MPI_Op_create(add_bfloat16, 1, &made));
    return made;
  }();
  return kSum;
}

class MpiSum final : public HostRoutine {
 public:
  MpiSum(const AllReduce& sum, MPI_Comm communicator, bool blocking)
      : source_(sum.source == sum.destination ? MPI_IN_PLACE : sum.source),
        destination_(sum.destination),
        count_(mpi_count(sum.count)),
        type_(sum.type == DataType::Float64    ? MPI_DOUBLE
              : sum.type == DataType::BFloat16 ? MPI_UINT16_T
                                               : MPI_FLOAT),
        operation_(sum_of(sum.type)),
        communicator_(communicator),
        blocking_(blocking),
        name_(sum.name) {}

  std::string_view name() const override { return name_; }

  void start() override {
    const BlockingScope wait(WaitReason::Ranks, name_);
    check_mpi(blocking_
                  ? MPI_Allreduce(source_, destination_, count_, type_, operation_, communicator_)
                  : MPI_Iallreduce(source_, destination_, count_, type_, operation_, communicator_,
                                   &request_));
  }

  bool finished() override {
    int done = 0;
    check_mpi(MPI_Test(&request_, &done, MPI_STATUS_IGNORE));
    return done != 0;
  }

 private:
  const void* source_;
  void* destination_;
  int count_;
  MPI_Datatype type_;
  MPI_Op operation_;
  MPI_Comm communicator_;
  bool blocking_;
  std::string name_;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

class StagedSum final : public Routine {
 public:
  StagedSum(const AllReduce& sum, MPI_Comm communicator, Device& device)
      : sum_(sum),
        bytes_(sum.count * size_of(sum.type)),
        staging_(device.allocate(bytes_, Memory::Pinned)),
        on_host_({staging_.get(), staging_.get(), sum.count, sum.type, sum.channel, sum.name},
                 communicator, false) {}

  void enqueue(Stream& stream, void* workspace) override {
    stream.copy(staging_.get(), sum_.source, bytes_);
    on_host_.enqueue(stream, workspace);
    stream.copy(sum_.destination, staging_.get(), bytes_);
  }

 private:
  AllReduce sum_;
  Index bytes_;
  Buffer staging_;
  MpiSum on_host_;
};

class MpiCollectives final : public Collectives {
 public:
  MpiCollectives(MPI_Comm parent, Device& device, MpiRoute route)
      : inline_(parent), background_(parent), device_(device), route_(route) {}

  std::string description() const override {
    if (route_ == MpiRoute::HostMemory) return "MPI";
    return route_ == MpiRoute::Staged ? "MPI, through host memory" : "CUDA-aware MPI";
  }

  std::unique_ptr<Routine> plan(const AllReduce& sum) override {
    const MpiHandle& channel = sum.channel == Channel::Inline ? inline_ : background_;
    // Our own sum of narrow numbers needs them on the host.
    if (route_ == MpiRoute::Staged ||
        (route_ == MpiRoute::DevicePointers && sum.type == DataType::BFloat16))
      return std::make_unique<StagedSum>(sum, channel, device_);
    return std::make_unique<MpiSum>(sum, channel, route_ == MpiRoute::DevicePointers);
  }

 private:
  MpiHandle inline_;
  MpiHandle background_;
  Device& device_;
  MpiRoute route_;
};

}  // namespace

std::unique_ptr<Collectives> make_mpi_collectives(MPI_Comm parent, Device& device, MpiRoute route) {
  return std::make_unique<MpiCollectives>(parent, device, route);
}

}  // namespace lockstep::inline distributed
