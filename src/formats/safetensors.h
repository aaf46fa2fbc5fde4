// Named arrays in the safetensors format, which are read one at a time, and written as FP32.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "io/file.h"
#include "lockstep/tensor.h"

namespace lockstep::inline formats {

class Safetensors {
 public:
  // Whether the path is a .safetensors file, the .index.json of several, or a folder.
  static bool is_named_by(const std::filesystem::path& path);

  // Reads only the headers. Throws Error if one is damaged.
  explicit Safetensors(const std::filesystem::path& path);

  const std::vector<std::filesystem::path>& files() const { return files_; }
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return entries_.contains(name); }
  const Shape& shape(const std::string& name) const { return entries_.at(name).shape; }
  // By label, if the metadata has them as write_safetensors puts them.
  const std::vector<std::string>& class_names() const { return class_names_; }
  // Throws Error unless its numbers are floats of some width.
  Tensor read(const std::string& name) const;

 private:
  struct Entry {
    std::size_t file;
    std::string type;
    Shape shape;
    FilePart place;
  };

  void add_file(const std::filesystem::path& path);

  std::vector<std::filesystem::path> files_;
  std::map<std::string, Entry> entries_;
  std::vector<std::string> class_names_;
};

// An array whose values are fetched only when its turn comes.
struct LazyTensor {
  Shape shape;
  std::function<Tensor()> read;
};

void write_safetensors(const std::filesystem::path& path,
                       const std::map<std::string, LazyTensor>& tensors,
                       const std::vector<std::string>& class_names);

}  // namespace lockstep::inline formats
