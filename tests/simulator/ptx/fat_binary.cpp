#include "simulator/ptx/fat_binary.h"

#include <fatbinary_section.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "simulator/fault.h"

namespace lockstep::simulator::ptx {
namespace {

struct ContainerHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t content_bytes;
};

struct EntryHeader {
  bool is_ptx() const { return kind == 1; }
  const char* content() const { return reinterpret_cast<const char*>(this) + header_bytes; }

  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t content_bytes;
  std::uint32_t compressed_bytes;
  std::array<std::uint32_t, 2> unused;
  std::int32_t capability;
};

std::vector<const EntryHeader*> entries_of(const void* fat_binary) {
  const auto* const container = reinterpret_cast<const ContainerHeader*>(
      static_cast<const __fatBinC_Wrapper_t*>(fat_binary)->data);
  require(container->magic == 0xBA55ED50, "the program's GPU code has an unknown format");
  const char* next = reinterpret_cast<const char*>(container) + container->header_bytes;
  std::vector<const EntryHeader*> entries;
  for (const char* const end = next + container->content_bytes; next < end;) {
    entries.push_back(reinterpret_cast<const EntryHeader*>(next));
    next = entries.back()->content() + entries.back()->content_bytes;
  }
  return entries;
}

}  // namespace

// Machine code runs on the later cards of its generation, and PTX on all later cards.
std::optional<int> architecture_for(const void* fat_binary, int capability) {
  std::optional<int> latest;
  for (const EntryHeader* entry : entries_of(fat_binary)) {
    if (entry->capability <= capability &&
        (entry->is_ptx() || entry->capability / 10 == capability / 10))
      latest = std::max(latest.value_or(0), entry->capability);
  }
  return latest;
}

std::string_view ptx_of(const void* fat_binary) {
  const auto entries = entries_of(fat_binary);
  const auto found = std::ranges::find_if(entries, &EntryHeader::is_ptx);
  require(found != entries.end() && (*found)->compressed_bytes == 0,
          "the kernel has no PTX that can be read. Compile it with nvcc's --no-compress");
  const std::string_view padded((*found)->content(), (*found)->content_bytes);
  return padded.substr(0, padded.find('\0'));
}

}  // namespace lockstep::simulator::ptx
