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

std::string describe(AllReduceForm form) {
  return fmt::format("{} numbers of type {}{}", form.count, static_cast<int>(form.type),
                     form.is_captured ? " in a graph" : "");
}

}  // namespace

// It starts as zeros.
struct Communicator::Slot {
  struct Piece {
    AllReduceForm form;
    alignas(double) std::array<std::byte, kPieceBytes> bytes;
  };

  std::atomic<bool> has_joined;
  std::atomic<bool> has_left;
  Uuid gpu;
  std::atomic<Index> posted;  // Rounds.
  std::array<Piece, 2> pieces;
};

Index element_bytes(ncclDataType_t type) {
  if (type == ncclDouble || type == ncclFloat) return type == ncclDouble ? 8 : 4;
  require(type == ncclBfloat16, "NCCL's type {} is not simulated", static_cast<int>(type));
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

bool Communicator::poll(AllReduceForm form, Address source, Address destination,
                        MemoryAccess& memory) {
  Slot& own = slot(rank_);
  if (own.has_left) return true;  // An abort ends the kernel, and leaves its sum undone.
  const Index size = element_bytes(form.type);
  while (summed_ < form.count) {
    const Index count = std::min(form.count - summed_, kPieceBytes / size);
    if (own.posted == rounds_) {
      Slot::Piece& piece = own.pieces[rounds_ % 2];
      piece.form = form;
      std::memcpy(piece.bytes.data(), memory.read(source + summed_ * size, count * size),
                  count * size);
      ++own.posted;
    }
    if (!have_all_posted()) return false;
    sum_pieces(form, count, memory.write(destination + summed_ * size, count * size));
    summed_ += count;
    ++rounds_;
  }
  summed_ = 0;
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

// As in a ring, each part of the array starts its sum at another rank, and each sum is rounded.
void Communicator::sum_pieces(AllReduceForm form, Index count, std::byte* result) const {
  const auto piece_of = [&](int rank) -> Slot::Piece& { return slot(rank).pieces[rounds_ % 2]; };
  for (int rank = 0; rank < ranks_; ++rank) {
    require(piece_of(rank).form == form, "rank {} sums {}, but rank {} sums {}", rank_,
            describe(form), rank, describe(piece_of(rank).form));
  }
  const Index size = element_bytes(form.type);
  const TypedPointer sums(result, size == 2 ? DataType::BFloat16 : DataType::Float32);
  for (int start = 0; start < ranks_; ++start) {
    const auto [first, end] = Part(count, start, ranks_);
    std::memcpy(result + first * size, piece_of(start).bytes.data() + first * size,
                (end - first) * size);
    for (int step = 1; step < ranks_; ++step) {
      void* const terms = piece_of((start + step) % ranks_).bytes.data();
      for (Index i = first; i < end; ++i) {
        if (form.type == ncclDouble) {
          reinterpret_cast<double*>(result)[i] += static_cast<const double*>(terms)[i];
        } else {
          sums.set(i, sums[i] + TypedPointer(terms, sums.type)[i]);
        }
      }
    }
  }
}

}  // namespace lockstep::simulator
