// Remembers which algorithm won a timing, from one run to the next.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>

namespace lockstep::inline device {

// The file "tuning" in $LOCKSTEP_CACHE_DIR, $XDG_CACHE_HOME/lockstep or ~/.cache/lockstep. Empty if
// none of the variables is set.
std::filesystem::path default_tuning_file();

// Any number of processes may share a file. One that is missing, read-only or damaged only costs
// time. A key names all that its value depends on: the problem, the processor and the libraries.
class TuningCache {
 public:
  explicit TuningCache(std::filesystem::path file = default_tuning_file());

  // The latest value of the key, which may come from another process.
  std::optional<std::string> find(const std::string& key);
  // A key or value that holds a tab or a line break is kept in memory only.
  void store(const std::string& key, const std::string& value);

 private:
  void read_new_lines();

  std::filesystem::path file_;
  std::streamoff bytes_read_ = 0;
  std::unordered_map<std::string, std::string> values_;
};

}  // namespace lockstep::inline device
