#include "simulator/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "core/portable.h"
#include "simulator/fault.h"
#include "simulator/host.h"

namespace lockstep::simulator {
namespace {

constexpr Index kWindowBytes = Index{1} << 44;
constexpr Index kPage = 4096;

Pages map_pages(Index bytes, int rights) {
  void* const start =
      mmap(nullptr, bytes, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, "the simulator cannot reserve {} bytes of address space", bytes);
  return {static_cast<std::byte*>(start), [bytes](std::byte* pages) { munmap(pages, bytes); }};
}

// The last entry that starts at or before the address, or the end.
auto entry_before(auto& allocations, Address address) {
  const auto after = allocations.upper_bound(address);
  return after == allocations.begin() ? allocations.end() : std::prev(after);
}

void erase_allocation(auto& allocations, int gpu, Address address) {
  const auto found = allocations.find(address);
  require(found != allocations.end(), "{:#x} is not the start of such an allocation", address);
  require(found->second.gpu == gpu, "the memory belongs to GPU {}, but GPU {} is current",
          found->second.gpu, gpu);
  allocations.erase(found);
}

}  // namespace

Pages reserve_pages(Index bytes) {
  constexpr Index kWorthMapping = 16 * kPage;
  if (bytes >= kWorthMapping) return map_pages(bytes, PROT_READ | PROT_WRITE);
  return std::make_unique<std::byte[]>(bytes);
}

Region::Region(Address start, Index size)
    : start_(start), size_(size), bytes_(reserve_pages(size)), is_written_(reserve_pages(size)) {}

Index Region::offset_of(Address address, Index bytes) const {
  require(holds(address, bytes), "{} bytes at offset {} are out of bounds in an allocation of {}",
          bytes, address - start_, size_);
  return address - start_;
}

const std::byte* Region::read(Address address, Index bytes) const {
  const Index offset = offset_of(address, bytes);
  const void* const unwritten = std::memchr(&is_written_[offset], 0, bytes);
  if (unwritten != nullptr && !settings().is_counting()) {
    fault("it reads uninitialised memory, at offset {} of an allocation of {} bytes",
          static_cast<const std::byte*>(unwritten) - is_written_.get(), size_);
  }
  return &bytes_[offset];
}

std::byte* Region::write(Address address, Index bytes) {
  const Index offset = offset_of(address, bytes);
  std::memset(&is_written_[offset], 1, bytes);
  return &bytes_[offset];
}

void Region::discard(Address address, Index bytes) {
  // A workspace may be huge and never touched, and so its flags should stay untouched too.
  const Index end = offset_of(address, bytes) + bytes;
  for (Index offset = end - bytes; offset < end; offset += kPage) {
    const Index count = std::min(kPage, end - offset);
    if (std::memchr(&is_written_[offset], 1, count) != nullptr)
      std::memset(&is_written_[offset], 0, count);
  }
}

void Region::copy(Address address, const Region& source, Address from, Index bytes) {
  const Index offset = offset_of(address, bytes);
  const Index source_offset = source.offset_of(from, bytes);
  std::memcpy(&bytes_[offset], &source.bytes_[source_offset], bytes);
  std::memcpy(&is_written_[offset], &source.is_written_[source_offset], bytes);
}

Memory::Memory() : window_(map_pages(kWindowBytes, PROT_NONE)) {}

void* Memory::allocate(int gpu, Index bytes) {
  constexpr Index kPromisedAlignment = 256;  // An allocation gets no more than that.
  if (bytes < 0 || bytes > free_bytes(gpu)) return nullptr;
  std::byte* const start = &window_[window_used_ + kPromisedAlignment];
  window_used_ += round_up(bytes, kPage) + 2 * kPage;
  require(window_used_ <= kWindowBytes, "the simulator has run out of device addresses");
  device_.emplace(address_of(start), DeviceAllocation{gpu, Region(address_of(start), bytes)});
  return start;
}

void* Memory::allocate_pinned(int gpu, Index bytes) {
  if (bytes <= 0 || bytes / kPage > sysconf(_SC_PHYS_PAGES)) return nullptr;
  const Pages pages = map_pages(bytes, PROT_READ | PROT_WRITE);
  // The host's own accesses cannot be checked, so what it has not written reads as NaN.
  if (!settings().is_counting()) std::memset(pages.get(), 0xFF, bytes);
  pinned_[address_of(pages.get())] = {gpu, bytes, pages};
  return pages.get();
}

void Memory::free(int gpu, Address address) { erase_allocation(device_, gpu, address); }
void Memory::free_pinned(int gpu, Address address) { erase_allocation(pinned_, gpu, address); }

Index Memory::free_bytes(int gpu) const {
  Index bytes = kGpuBytes;
  for (const auto& [start, allocation] : device_)
    bytes -= allocation.gpu == gpu ? allocation.region.size() : 0;
  return bytes;
}

int Memory::allocation_count(int gpu) const {
  const auto is_own = [gpu](const auto& entry) { return entry.second.gpu == gpu; };
  return static_cast<int>(std::ranges::count_if(device_, is_own) +
                          std::ranges::count_if(pinned_, is_own));
}

bool Memory::is_on_device(Address address) const {
  const Index offset = address - address_of(window_.get());
  return 0 <= offset && offset < kWindowBytes;
}

bool Memory::is_pinned(Address address, Index bytes) const {
  const auto found = entry_before(pinned_, address);
  return found != pinned_.end() && address + bytes <= found->first + found->second.size;
}

DeviceAllocation& Memory::allocation_at(Address address) {
  require(is_on_device(address), "{:#x} is not a device address", address);
  const auto found = entry_before(device_, address);
  require(found != device_.end() && found->second.region.holds(address, 0),
          "{:#x} is out of bounds, or in memory that was freed", address);
  return found->second;
}

Region& MemoryAccess::own_region_at(Address address) {
  if (last_ != nullptr && last_->holds(address, 0)) return *last_;
  DeviceAllocation& allocation = memory_.allocation_at(address);
  require(allocation.gpu == gpu_, "it runs on GPU {}, and touches memory of GPU {}", gpu_,
          allocation.gpu);
  return *(last_ = &allocation.region);
}

std::byte* MemoryAccess::pinned_at(Address address, Index bytes) {
  require(memory_.is_pinned(address, bytes),
          "{} bytes of pinned memory at {:#x} are out of bounds, or were freed", bytes, address);
  return std::bit_cast<std::byte*>(address);
}

const std::byte* MemoryAccess::read(Address address, Index bytes) {
  footprint_.reads.add(address, bytes);
  return own_region_at(address).read(address, bytes);
}

std::byte* MemoryAccess::write(Address address, Index bytes) {
  footprint_.writes.add(address, bytes);
  return own_region_at(address).write(address, bytes);
}

void MemoryAccess::clobber(Address address, Index bytes) {
  if (bytes == 0) return;
  footprint_.writes.add(address, bytes);
  own_region_at(address).discard(address, bytes);
}

void MemoryAccess::copy(Address destination, Address source, Index bytes) {
  footprint_.reads.add(source, bytes);
  footprint_.writes.add(destination, bytes);
  if (!memory_.is_on_device(source)) return upload(destination, pinned_at(source, bytes), bytes);
  if (!memory_.is_on_device(destination))
    return download(pinned_at(destination, bytes), source, bytes);
  memory_.allocation_at(destination)
      .region.copy(destination, memory_.allocation_at(source).region, source, bytes);
}

void MemoryAccess::upload(Address destination, const void* source, Index bytes) {
  footprint_.writes.add(destination, bytes);
  std::memcpy(memory_.is_on_device(destination)
                  ? memory_.allocation_at(destination).region.write(destination, bytes)
                  : pinned_at(destination, bytes),
              source, bytes);
}

void MemoryAccess::download(void* destination, Address source, Index bytes) {
  footprint_.reads.add(source, bytes);
  std::memcpy(destination,
              memory_.is_on_device(source)
                  ? memory_.allocation_at(source).region.read(source, bytes)
                  : pinned_at(source, bytes),
              bytes);
}

void require_aligned(Address address, Index alignment, const char* what) {
  require(address % alignment == 0, "{} at {:#x} is not aligned to {} bytes", what, address,
          alignment);
}

}  // namespace lockstep::simulator
