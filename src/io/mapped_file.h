// A whole file in a read-only memory map.
#pragma once

#include <filesystem>
#include <string_view>

namespace lockstep::inline io {

class MappedFile {
 public:
  // Throws Error if the file is empty or cannot be mapped.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(start_), size_}; }

 private:
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace lockstep::inline io
