#include "simulator/ptx/block_memory.h"

#include "simulator/fault.h"

namespace lockstep::simulator::ptx {
namespace {

std::byte* bytes_of(auto& memory, const Access& access) {
  return access.stores ? memory.write(access.address, access.bytes())
                       : const_cast<std::byte*>(memory.read(access.address, access.bytes()));
}

std::byte* read_only(std::span<const std::byte> bytes, const Access& access) {
  const Index offset = access.address % kSpaceBytes;
  require(!access.stores, "it writes to memory that is constant");
  require(offset + access.bytes() <= std::ssize(bytes), "it reads past a kernel's constants");
  return const_cast<std::byte*>(&bytes[offset]);
}

}  // namespace

BlockMemory::BlockMemory(const Kernel& kernel, std::span<const std::byte> arguments, int threads,
                         MemoryAccess& global, RangeSet* sampled)
    : kernel_(kernel),
      arguments_(arguments),
      global_(global),
      sampled_(sampled),
      shared_(start_of(Space::Shared), kernel.shared.bytes) {
  for (int thread = 0; thread < threads && kernel.local.bytes > 0; ++thread)
    local_.emplace_back(start_of(Space::Local), kernel.local.bytes);
}

void BlockMemory::start_block(Index block) {
  pass_barrier();
  block_ = block;
  shared_.discard(shared_.start(), shared_.size());
  for (Region& own : local_) own.discard(own.start(), own.size());
}

void BlockMemory::pass_barrier() {
  shared_races_.check("shared");
  ++barriers_;
}

void BlockMemory::end_launch() {
  shared_races_.check("shared");
  global_races_.check("global");
}

std::byte* BlockMemory::access(const Access& access, Space named) {
  const Space space = space_of(access.address);
  // PTX declares a module's tables as global.
  require(space == named || named == Space::Generic ||
              (space == Space::Constant && named == Space::Global),
          "{:#x} is not an address of the state space that the instruction names", access.address);
  if ((access.address & (access.width - 1)) != 0)
    require_aligned(access.address, access.width, "an access");
  switch (space) {
    case Space::Parameter: return read_only(arguments_, access);
    case Space::Constant: return read_only(kernel_.constant_bytes, access);
    case Space::Local: return bytes_of(local_.at(access.first_thread), access);
    case Space::Shared:
      shared_races_.add(access, block_, barriers_);
      return bytes_of(shared_, access);
    default: return access_global(access);
  }
}

std::byte* BlockMemory::access_global(const Access& access) {
  if (sampled_ == nullptr) {
    global_races_.add(access, block_, barriers_);
  } else if (access.stores) {
    sampled_->add(access.address, access.bytes());
    ignored_stores_.resize(access.bytes());
    return ignored_stores_.data();
  }
  return bytes_of(global_, access);
}

}  // namespace lockstep::simulator::ptx
