// Keeps compiled kernels on disk, from one run to the next.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace lockstep::cuda {

// The folder "kernels" beside the tuning file. Empty if that has no place.
std::filesystem::path default_kernel_folder();

// A file for each kernel. Any number of processes may share a folder. One that is missing,
// read-only or damaged only costs time.
class KernelCache {
 public:
  explicit KernelCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // A key is all that the code depends on. The file holds it whole, and starts its name with
  // `name`.
  std::optional<std::string> find(const std::string& name, const std::string& key) const;
  void store(const std::string& name, const std::string& key, const std::string& code) const;

 private:
  std::filesystem::path file_for(const std::string& name, const std::string& key) const;

  std::filesystem::path folder_;
};

}  // namespace lockstep::cuda
