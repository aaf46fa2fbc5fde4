// Named arrays in the safetensors format. They are read and written in pieces, and written as FP32.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/lazy_tensor.h"
#include "io/file.h"
#include "io/random_access_file.h"

namespace lockstep::inline formats {

using SafetensorsMetadata = std::map<std::string, std::string>;

// The key of the metadata in a file's header, which no tensor can have as its name.
inline constexpr const char* kSafetensorsMetadataKey = "__metadata__";

// Names must be UTF-8. In a name that is not, this writes each byte above 127 as "%C3".
std::string safetensors_name(std::string name);

// A file, or the shards of one model, opened for reading.
class Safetensors {
 public:
  // Whether the path is a .safetensors file, the .index.json of several, or a folder.
  static bool is_named_by(const std::filesystem::path& path);
  // Reads one file's metadata, even if the file is cut short after its header.
  static SafetensorsMetadata read_metadata(const std::filesystem::path& path);

  // Reads only the headers. Throws Error if one is damaged.
  explicit Safetensors(const std::filesystem::path& path);

  const std::vector<std::filesystem::path>& files() const { return files_; }
  const SafetensorsMetadata& metadata() const { return metadata_; }
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return entries_.contains(name); }
  // Throws Error unless the tensor holds floats of some width. The result may outlive this object.
  StoredTensor open(const std::string& name) const;
  std::string read_bytes(const std::string& name) const;

 private:
  struct Entry {
    std::size_t file;
    std::string type;
    Shape shape;
    FilePart place;
  };

  void add_file(const std::filesystem::path& path);

  std::vector<std::filesystem::path> files_;
  std::vector<std::shared_ptr<const RandomAccessFile>> opened_;  // A slice takes many small reads.
  std::map<std::string, Entry> entries_;
  SafetensorsMetadata metadata_;
};

// A file that is yet to be written.
struct SafetensorsContents {
  // The size of the file. It reads no tensor.
  Index bytes() const;
  void write(const std::filesystem::path& path) const;

  SafetensorsMetadata metadata;
  LazyTensors tensors;
  std::map<std::string, std::string> byte_arrays;
  // Whether the file ends with the array "checksum": the CRC-32 of all bytes before it.
  bool ends_with_checksum = false;
};

// Reads the whole of a file that was written with `ends_with_checksum`.
bool has_right_checksum(const std::filesystem::path& path);

}  // namespace lockstep::inline formats
