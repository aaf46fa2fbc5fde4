#include "simulator/libraries/communicator.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <set>

#include "kernels/typed_pointer.h"

namespace lockstep::simulator {
namespace {

constexpr Index kPieceBytes = 1 << 20;

using Communicators = std::set<const Communicator*>;
using MeetingPlaces = std::map<std::string, int>;  // Their file descriptors, by path.

std::string describe(const CollectiveForm& form) {
  const auto deed = [&]() -> std::string {
    using Kind = CollectiveForm::Kind;
    switch (form.kind) {
      case Kind::AllReduce: return "sums";
      case Kind::Broadcast: return fmt::format("broadcasts from rank {}", form.root);
      case Kind::Reduce: return fmt::format("sums for rank {}", form.root);
      case Kind::AllGather: return "gathers parts of";
      case Kind::ReduceScatter: return "sums and scatters parts of";
      case Kind::Message: return "has a message of";
    }
    return "";
  };
  return fmt::format("{} {} numbers of type {}{}", deed(), form.count, static_cast<int>(form.type),
                     form.is_captured ? " in a graph" : "");
}

template <class T>
void add_numbers(std::byte* sums, const std::byte* terms, Part part) {
  for (Index i = part.first; i < part.end; ++i)
    reinterpret_cast<T*>(sums)[i] += reinterpret_cast<const T*>(terms)[i];
}

void add_numbers(ncclDataType_t type, std::byte* sums, std::byte* terms, Part part) {
  if (type == ncclFloat) return add_numbers<float>(sums, terms, part);
  if (type == ncclDouble) return add_numbers<double>(sums, terms, part);
  if (type == ncclInt32) return add_numbers<std::uint32_t>(sums, terms, part);
  if (type == ncclUint8) return add_numbers<std::uint8_t>(sums, terms, part);
  const TypedPointer halves(sums, type == ncclHalf ? DataType::Float16 : DataType::BFloat16);
  for (Index i = part.first; i < part.end; ++i)
    halves.set(i, halves[i] + TypedPointer(terms, halves.type)[i]);
}

}  // namespace

// It starts as zeros.
struct Communicator::Slot {
  struct Piece {
    CollectiveForm form;
    alignas(double) std::array<std::byte, kPieceBytes> bytes;
  };

  std::atomic<bool> has_joined;
  std::atomic<bool> has_left;
  Uuid gpu;
  std::atomic<Index> posted;  // Rounds.
  std::array<Piece, 2> pieces;
  std::atomic<int> addressee;  // 1 more than the rank that the outbox is for, or 0 if it is empty.
  Piece outbox;
};

Index nccl_type_bytes(ncclDataType_t type) {
  if (type == ncclDouble) return 8;
  if (type == ncclFloat || type == ncclInt32) return 4;
  if (type == ncclUint8) return 1;
  require(type == ncclBfloat16 || type == ncclHalf, "NCCL's type {} is not simulated",
          static_cast<int>(type));
  return 2;
}

std::string make_meeting_place() {
  const int file = memfd_create("simulated NCCL", MFD_CLOEXEC);
  require(file >= 0, "the simulator cannot make a file in memory");
  const std::string process = std::filesystem::read_symlink("/proc/self");
  std::string path = fmt::format("/proc/{}/fd/{}", process, file);
  machine().state<MeetingPlaces>()[path] = file;
  return path;
}

void close_meeting_place(const std::string& path) {
  if (const auto own = machine().state<MeetingPlaces>().extract(path)) close(own.mapped());
}

Communicator::Communicator(const std::string& meeting_place, int ranks, int rank)
    : ranks_(ranks), rank_(rank) {
  require(0 <= rank && rank < ranks, "there is no rank {} among {}", rank, ranks);
  const std::size_t bytes = ranks * sizeof(Slot);
  const int file = open(meeting_place.c_str(), O_RDWR | O_CLOEXEC);
  void* const start = file >= 0 && ftruncate(file, static_cast<off_t>(bytes)) == 0
                          ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                          : MAP_FAILED;
  close(file);
  require(start != MAP_FAILED, "the unique id is not that of a running process on this machine");
  shared_ = {static_cast<std::byte*>(start), [bytes](std::byte* pages) { munmap(pages, bytes); }};
  machine().state<Communicators>().insert(this);
}

Communicator::~Communicator() { machine().state<Communicators>().erase(this); }

Communicator::Slot& Communicator::slot(int rank) const {
  return reinterpret_cast<Slot*>(shared_.get())[rank];
}

bool Communicator::join(const Uuid& gpu_identity) {
  require(!slot(rank_).has_joined, "two processes join as rank {}", rank_);
  slot(rank_).gpu = gpu_identity;
  slot(rank_).has_joined = true;
  std::set<Uuid> gpus;
  for (int rank = 0; rank < ranks_; ++rank) {
    while (!slot(rank).has_joined) machine().yield();
    gpus.insert(slot(rank).gpu);
  }
  return std::ssize(gpus) == ranks_;
}

void Communicator::leave() { slot(rank_).has_left = true; }

bool Communicator::poll(std::span<const Transfer> transfers, MemoryAccess& memory) {
  if (slot(rank_).has_left) return true;  // An abort ends the kernel, and leaves its work undone.
  for (; transfer_ < transfers.size(); ++transfer_, moved_ = 0) {
    const Transfer& transfer = transfers[transfer_];
    const CollectiveForm& form = transfer.form;
    const auto advance = form.kind != CollectiveForm::Kind::Message ? &Communicator::poll_round
                         : transfer.source                          ? &Communicator::poll_send
                                                                    : &Communicator::poll_receive;
    while (moved_ < form.count) {
      const Index count = std::min(form.count - moved_, kPieceBytes / nccl_type_bytes(form.type));
      if (!(this->*advance)(transfer, count, memory)) return false;
      moved_ += count;
    }
  }
  transfer_ = 0;
  return true;
}

bool Communicator::poll_round(const Transfer& transfer, Index count, MemoryAccess& memory) {
  const CollectiveForm& form = transfer.form;
  const Index offset = moved_ * nccl_type_bytes(form.type);
  const Index bytes = count * nccl_type_bytes(form.type);
  const auto piece_of = [&](int rank) -> Slot::Piece& { return slot(rank).pieces[rounds_ % 2]; };
  if (slot(rank_).posted == rounds_) {
    piece_of(rank_).form = form;
    if (transfer.source)
      std::memcpy(piece_of(rank_).bytes.data(), memory.read(*transfer.source + offset, bytes),
                  bytes);
    ++slot(rank_).posted;
  }
  if (!have_all_posted()) return false;
  for (int rank = 0; rank < ranks_; ++rank) require_same_form(form, rank, piece_of(rank).form);
  if (transfer.destination) {
    std::byte* const result = memory.write(*transfer.destination + offset, bytes);
    if (form.sums()) {
      sum_pieces(form, count, result);
    } else {
      std::memcpy(result, piece_of(form.root).bytes.data(), bytes);
    }
  }
  ++rounds_;
  return true;
}

bool Communicator::poll_send(const Transfer& transfer, Index count, MemoryAccess& memory) {
  Slot& own = slot(rank_);
  if (!std::exchange(is_sending_, true)) {
    const Index size = nccl_type_bytes(transfer.form.type);
    own.outbox.form = transfer.form;
    std::memcpy(own.outbox.bytes.data(),
                memory.read(*transfer.source + moved_ * size, count * size), count * size);
    own.addressee = transfer.receiver + 1;
  }
  // The receiver is looked at first, since it may take the piece and go on at any moment.
  const Slot& receiver = slot(transfer.receiver);
  const bool has_left = receiver.has_left;
  const bool waits_elsewhere = receiver.posted > rounds_ || receiver.addressee == rank_ + 1;
  if (own.addressee == 0) {
    is_sending_ = false;
    return true;
  }
  has_lost_a_rank_ = has_lost_a_rank_ || has_left;
  require(!waits_elsewhere, "rank {} sends to rank {}, which waits for it in another call", rank_,
          transfer.receiver);
  return false;
}

bool Communicator::poll_receive(const Transfer& transfer, Index count, MemoryAccess& memory) {
  const CollectiveForm& form = transfer.form;
  Slot& sender = slot(form.root);
  if (sender.addressee != rank_ + 1) {
    has_lost_a_rank_ = has_lost_a_rank_ || sender.has_left;
    require(sender.posted <= rounds_,
            "rank {} receives from rank {}, which waits for it in another call", rank_, form.root);
    return false;
  }
  require_same_form(form, form.root, sender.outbox.form);
  const Index size = nccl_type_bytes(form.type);
  std::memcpy(memory.write(*transfer.destination + moved_ * size, count * size),
              sender.outbox.bytes.data(), count * size);
  sender.addressee = 0;
  return true;
}

bool Communicator::have_all_posted() {
  for (int rank = 0; rank < ranks_; ++rank) {
    const bool has_left = slot(rank).has_left;
    if (slot(rank).posted > rounds_) continue;
    has_lost_a_rank_ = has_lost_a_rank_ || has_left;
    require_same_order_as(rank);
    return false;
  }
  return true;
}

// A GPU's collectives run one at a time. So if the late rank waits for this one in another
// communicator, neither will ever go on.
void Communicator::require_same_order_as(int late_rank) const {
  for (const Communicator* other : machine().state<Communicators>()) {
    if (other == this || other->gpu != gpu) continue;
    for (int rank = 0; rank < other->ranks_; ++rank) {
      const Slot& there = other->slot(rank);
      // In this order, since the rank may post here and then there at any moment.
      const bool is_deadlock = there.gpu == slot(late_rank).gpu &&
                               there.posted > other->slot(other->rank_).posted &&
                               slot(late_rank).posted <= rounds_;
      require(!is_deadlock,
              "ranks {} and {} issue the collectives of two communicators in different orders",
              rank_, late_rank);
    }
  }
}

void Communicator::require_same_form(const CollectiveForm& own, int rank,
                                     const CollectiveForm& other) const {
  if (own != other)
    fault("rank {} {}, but rank {} {}", rank_, describe(own), rank, describe(other));
}

// As in a ring, each part of the array starts its sum at another rank, and each sum is rounded.
void Communicator::sum_pieces(const CollectiveForm& form, Index count, std::byte* result) const {
  const auto terms_of = [&](int rank) { return slot(rank).pieces[rounds_ % 2].bytes.data(); };
  const Index size = nccl_type_bytes(form.type);
  for (int start = 0; start < ranks_; ++start) {
    const Part part(count, start, ranks_);
    std::memcpy(result + part.first * size, terms_of(start) + part.first * size,
                (part.end - part.first) * size);
    for (int step = 1; step < ranks_; ++step)
      add_numbers(form.type, result, terms_of((start + step) % ranks_), part);
  }
}

}  // namespace lockstep::simulator
