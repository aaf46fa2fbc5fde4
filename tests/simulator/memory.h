// Device memory and pinned host memory, and checked access to them.
//
// A device address lies in a window without access rights, so the host crashes if it touches one.
// The bytes lie elsewhere. No address is given out twice, so a use after free is always seen.
#pragma once

#include <map>
#include <memory>

#include "simulator/footprint.h"

namespace lockstep::simulator {

// Pages that read as zeros, and take up memory only once they are written.
using Pages = std::shared_ptr<std::byte[]>;
Pages reserve_pages(Index bytes);

// Bytes at an address, which know whether they have been written.
class Region {
 public:
  Region(Address start, Index size);

  Address start() const { return start_; }
  Index size() const { return size_; }
  bool holds(Address address, Index bytes) const {
    return start_ <= address && bytes <= start_ + size_ - address;
  }

  // These throw Fault for a range that is not inside, and `read` for one that was not written.
  const std::byte* read(Address address, Index bytes) const;
  std::byte* write(Address address, Index bytes);
  // Makes the range count as not written.
  void discard(Address address, Index bytes);
  // What was not written in the source is not in the copy either.
  void copy(Address address, const Region& source, Address from, Index bytes);

 private:
  Index offset_of(Address address, Index bytes) const;

  Address start_;
  Index size_;
  Pages bytes_;
  Pages is_written_;  // A flag for each byte.
};

struct DeviceAllocation {
  int gpu;
  Region region;
};

struct PinnedAllocation {
  int gpu;  // That was current when it was made.
  Index size;
  Pages bytes;
};

class Memory {
 public:
  Memory();

  // Both return null if there is not enough.
  void* allocate(int gpu, Index bytes);
  void* allocate_pinned(int gpu, Index bytes);
  // The address is the start of an allocation that was made on this GPU.
  void free(int gpu, Address address);
  void free_pinned(int gpu, Address address);

  Index free_bytes(int gpu) const;
  int allocation_count(int gpu) const;

  // Also true for an address whose allocation was freed.
  bool is_on_device(Address address) const;
  bool is_pinned(Address address, Index bytes) const;
  // Throws Fault if no allocation holds the address.
  DeviceAllocation& allocation_at(Address address);

 private:
  Pages window_;
  Index window_used_ = 0;
  std::map<Address, DeviceAllocation> device_;
  std::map<Address, PinnedAllocation> pinned_;
};

// One operation's way to its GPU's memory. It notes what the operation touches.
class MemoryAccess {
 public:
  MemoryAccess(Memory& memory, int gpu, Footprint& footprint)
      : memory_(memory), gpu_(gpu), footprint_(footprint) {}

  const std::byte* read(Address address, Index bytes);
  std::byte* write(Address address, Index bytes);
  // For a library's workspace, whose contents are undefined afterwards.
  void clobber(Address address, Index bytes);
  // Either side may be pinned memory, or memory of any GPU.
  void copy(Address destination, Address source, Index bytes);
  // The same, from and to pageable memory.
  void upload(Address destination, const void* source, Index bytes);
  void download(void* destination, Address source, Index bytes);

 private:
  Region& own_region_at(Address address);
  std::byte* pinned_at(Address address, Index bytes);

  Memory& memory_;
  int gpu_;
  Footprint& footprint_;
  Region* last_ = nullptr;
};

// Throws Fault unless the address is a multiple of `alignment`.
void require_aligned(Address address, Index alignment, const char* what);

}  // namespace lockstep::simulator
