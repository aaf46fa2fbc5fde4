#include "distributed/mpi_transport.h"

#include <map>

#include "distributed/mpi_handle.h"
#include "kernels/typed_pointer.h"

namespace lockstep::inline distributed {
namespace {

template <DataType Type>
void add_halves(void* terms, void* totals, int* count, MPI_Datatype* /*type*/) {
  const TypedPointer sums(totals, Type);
  for (int i = 0; i < *count; ++i) sums.set(i, sums[i] + TypedPointer(terms, Type)[i]);
}

// MPI cannot add 16-bit floats, so they travel as integers with an operation of our own.
template <DataType Type>
MPI_Op sum_of_halves() {
  static const MPI_Op kSum = [] {  // It lasts until MPI ends.
    MPI_Op made = MPI_OP_NULL;
    check_mpi(MPI_Op_create(add_halves<Type>, 1, &made));
    return made;
  }();
  return kSum;
}

struct MpiElement {
  MPI_Datatype type;
  MPI_Op sum;
};

MpiElement mpi_element(DataType type) {
  switch (type) {
    case DataType::Float32: return {MPI_FLOAT, MPI_SUM};
    case DataType::Float64: return {MPI_DOUBLE, MPI_SUM};
    case DataType::Int32: return {MPI_INT32_T, MPI_SUM};
    case DataType::Byte: return {MPI_UINT8_T, MPI_SUM};
    case DataType::BFloat16: return {MPI_UINT16_T, sum_of_halves<DataType::BFloat16>()};
    case DataType::Float16: return {MPI_UINT16_T, sum_of_halves<DataType::Float16>()};
  }
  fail("MPI has no type for the DataType {}.", static_cast<int>(type));
}

// Where a rank's source and destination lie in the whole array that the ranks exchange, in bytes.
struct Extents {
  struct Range {
    Index offset = 0;
    Index bytes = 0;
  };

  Extents(const Collective& collective, const MpiHandle& ranks) {
    const Index size = size_of(collective.type);
    const Range all{0, collective.count * size};
    const Range own_part{collective.offset_of(ranks.rank()) * size,
                         collective.count_of(ranks.rank()) * size};
    const Range all_parts{0, collective.offset_of(ranks.size()) * size};
    switch (collective.kind) {
      case Collective::Kind::AllReduce: source = destination = all; break;
      case Collective::Kind::Broadcast:
        if (ranks.rank() == collective.peer) source = all;
        destination = all;
        break;
      case Collective::Kind::AllGather:
        source = own_part;
        destination = all_parts;
        break;
      case Collective::Kind::ReduceScatter:
        source = all_parts;
        destination = own_part;
        break;
      case Collective::Kind::Send: source = all; break;
      case Collective::Kind::Receive: destination = all; break;
    }
  }

  Range source;
  Range destination;
};

// A collective on arrays that MPI can reach.
class MpiCollective final : public Routine, public HostTask {
 public:
  MpiCollective(Collective collective, const MpiHandle& ranks, bool blocking)
      : collective_(std::move(collective)),
        ranks_(ranks),
        blocking_(blocking),
        element_(mpi_element(collective_.type)),
        count_(mpi_count(collective_.count)),
        source_range_(Extents(collective_, ranks).source) {
    if (collective_.kind != Collective::Kind::AllGather &&
        collective_.kind != Collective::Kind::ReduceScatter)
      return;
    for (int rank = 0; rank < ranks.size(); ++rank) {
      counts_.push_back(mpi_count(collective_.count_of(rank)));
      if (collective_.kind == Collective::Kind::AllGather)
        offsets_.push_back(mpi_count(collective_.offset_of(rank)));
    }
  }

  void enqueue(Stream& stream, void* /*workspace*/) override {
    // MPI broadcasts only in place, and gathers in place only if all ranks do.
    if (collective_.kind == Collective::Kind::Broadcast ||
        collective_.kind == Collective::Kind::AllGather) {
      void* const place = static_cast<std::byte*>(collective_.destination) + source_range_.offset;
      if (place != collective_.source && source_range_.bytes > 0)
        stream.copy(place, collective_.source, source_range_.bytes);
    }
    stream.submit(*this);
  }

  std::string_view name() const override { return collective_.name; }

  void start() override {
    const BlockingScope wait(WaitReason::Ranks, collective_.name);
    requests_.clear();
    MPI_Datatype type = element_.type;
    const void* const source = collective_.source;
    void* const destination = collective_.destination;
    const int peer = collective_.peer;
    switch (collective_.kind) {
      case Collective::Kind::AllReduce: return all_reduce_in_pieces();
      case Collective::Kind::Broadcast:
        return call(MPI_Bcast, MPI_Ibcast, destination, count_, type, peer);
      case Collective::Kind::AllGather:
        return call(MPI_Allgatherv, MPI_Iallgatherv, MPI_IN_PLACE, 0, type, destination,
                    counts_.data(), offsets_.data(), type);
      case Collective::Kind::ReduceScatter: return reduce_each_part();
      // Even a CUDA-aware MPI has non-blocking messages.
      case Collective::Kind::Send:
        return check_mpi(MPI_Isend(source, count_, type, peer, 0, ranks_, new_request()));
      case Collective::Kind::Receive:
        return check_mpi(MPI_Irecv(destination, count_, type, peer, 0, ranks_, new_request()));
    }
  }

  bool finished() override {
    int done = 0;
    check_mpi(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done,
                          MPI_STATUSES_IGNORE));
    return done != 0;
  }

 private:
  MPI_Request* new_request() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  void call(auto blocking, auto non_blocking, auto... arguments) {
    check_mpi(blocking_ ? blocking(arguments..., ranks_)
                        : non_blocking(arguments..., ranks_, new_request()));
  }

  // MPI takes scratch memory as large as the array, which no memory plan counts. So a large array
  // is summed a piece at a time, and only its last piece overlaps other work.
  void all_reduce_in_pieces() {
    const Index size = size_of(collective_.type);
    const int piece = static_cast<int>(kLargestMpiSumBytes / size);
    const bool in_place = collective_.source == collective_.destination;
    for (Index first = 0; first < count_; first += piece) {
      const void* const terms =
          in_place ? MPI_IN_PLACE
                   : static_cast<const std::byte*>(collective_.source) + first * size;
      void* const totals = static_cast<std::byte*>(collective_.destination) + first * size;
      if (const auto rest = static_cast<int>(count_ - first); rest > piece) {
        check_mpi(MPI_Allreduce(terms, totals, piece, element_.type, element_.sum, ranks_));
      } else {
        call(MPI_Allreduce, MPI_Iallreduce, terms, totals, rest, element_.type, element_.sum);
      }
    }
  }

  // Not MPI_Reduce_scatter, which in place leaves every rank's part at the start of the array. All
  // parts are under way at once, so their pieces are smaller than those of an all-reduce.
  void reduce_each_part() {
    const Index size = size_of(collective_.type);
    const int piece = static_cast<int>(kLargestMpiSumBytes / 16 / size);
    const auto* part = static_cast<const std::byte*>(collective_.source);
    for (int root = 0; root < ranks_.size(); part += counts_[root++] * size) {
      auto* const sum = static_cast<std::byte*>(collective_.destination);
      for (Index first = 0; first < counts_[root]; first += piece) {
        void* const total = root == ranks_.rank() ? sum + first * size : nullptr;
        const void* const terms = part + first * size == total ? MPI_IN_PLACE : part + first * size;
        if (const auto rest = static_cast<int>(counts_[root] - first); rest > piece) {
          check_mpi(MPI_Reduce(terms, total, piece, element_.type, element_.sum, root, ranks_));
        } else {
          call(MPI_Reduce, MPI_Ireduce, terms, total, rest, element_.type, element_.sum, root);
        }
      }
    }
  }

  Collective collective_;
  const MpiHandle& ranks_;
  bool blocking_;
  MpiElement element_;
  int count_;
  Extents::Range source_range_;
  std::vector<int> counts_;
  std::vector<int> offsets_;
  std::vector<MPI_Request> requests_;
};

// Copies the source to pinned memory, runs the collective in place there, and copies the result
// back.
class StagedCollective final : public Routine {
 public:
  StagedCollective(const Collective& collective, const MpiHandle& ranks, Buffer staging)
      : source_(collective.source),
        destination_(collective.destination),
        extents_(collective, ranks),
        staging_(std::move(staging)),
        on_host_(staged(collective), ranks, false) {}

  void enqueue(Stream& stream, void* workspace) override {
    stream.copy(staging_.get() + extents_.source.offset, source_, extents_.source.bytes);
    on_host_.enqueue(stream, workspace);
    stream.copy(destination_, staging_.get() + extents_.destination.offset,
                extents_.destination.bytes);
  }

 private:
  Collective staged(Collective collective) const {
    collective.source = staging_.get() + extents_.source.offset;
    collective.destination = staging_.get() + extents_.destination.offset;
    return collective;
  }

  const void* source_;
  void* destination_;
  Extents extents_;
  Buffer staging_;
  MpiCollective on_host_;
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(MPI_Comm parent, Device& device, MpiRoute route)
      : inline_(parent), background_(parent), device_(device), route_(route) {}

  std::string description() const override {
    if (route_ == MpiRoute::HostMemory) return "MPI";
    return route_ == MpiRoute::Staged ? "MPI, through host memory" : "CUDA-aware MPI";
  }

  std::unique_ptr<Routine> plan(const Collective& collective) override {
    const MpiHandle& ranks = collective.channel == Channel::Inline ? inline_ : background_;
    // Our own sum of 16-bit floats needs them on the host.
    const bool sums_on_host = (collective.kind == Collective::Kind::AllReduce ||
                               collective.kind == Collective::Kind::ReduceScatter) &&
                              mpi_element(collective.type).sum != MPI_SUM;
    if (route_ == MpiRoute::Staged || (route_ == MpiRoute::DevicePointers && sums_on_host))
      return std::make_unique<StagedCollective>(collective, ranks, staging_for(collective, ranks));
    return std::make_unique<MpiCollective>(collective, ranks, route_ == MpiRoute::DevicePointers);
  }

 private:
  // The exchanges of sharded parameters run one after another, on one stream. With memory of its
  // own for each, the host would hold the whole net.
  Buffer staging_for(const Collective& collective, const MpiHandle& ranks) {
    const Extents extents(collective, ranks);
    const Index bytes = std::max(extents.source.bytes, extents.destination.bytes);
    if (collective.channel == Channel::Inline || collective.counts.empty())
      return device_.allocate(bytes, Memory::Pinned);
    Buffer staging = shared_staging_[bytes].lock();
    if (!staging) shared_staging_[bytes] = staging = device_.allocate(bytes, Memory::Pinned);
    return staging;
  }

  MpiHandle inline_;
  MpiHandle background_;
  Device& device_;
  MpiRoute route_;
  std::map<Index, Buffer::weak_type> shared_staging_;  // By size.
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(MPI_Comm parent, Device& device, MpiRoute route) {
  return std::make_unique<MpiTransport>(parent, device, route);
}

}  // namespace lockstep::inline distributed
