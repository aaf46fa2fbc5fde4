// The file is a log of lines "key, value, checksum". It needs no lock: a line is appended in one
// write, and one that was torn all the same fails its checksum.
#include "device/tuning_cache.h"

#include <fmt/format.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "core/resource_limits.h"

namespace lockstep::inline device {
namespace {

std::string tuning_line(const std::string& key, const std::string& value) {
  const std::string entry = key + '\t' + value;
  std::uint32_t checksum = 2166136261U;  // FNV-1a.
  for (const unsigned char byte : entry) checksum = (checksum ^ byte) * 16777619U;
  return fmt::format("{}\t{:08x}", entry, checksum);
}

}  // namespace

std::filesystem::path default_tuning_file() {
  for (const auto& [variable, file] : {std::pair{"LOCKSTEP_CACHE_DIR", "tuning"},
                                       {"XDG_CACHE_HOME", "lockstep/tuning"},
                                       {"HOME", ".cache/lockstep/tuning"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return std::filesystem::path(folder) / file;
  }
  return {};
}

TuningCache::TuningCache(std::filesystem::path file) : file_(std::move(file)) {}

std::optional<std::string> TuningCache::find(const std::string& key) {
  if (!values_.contains(key)) read_new_lines();
  const auto found = values_.find(key);
  if (found == values_.end()) return std::nullopt;
  return found->second;
}

void TuningCache::store(const std::string& key, const std::string& value) {
  values_[key] = value;
  if ((key + value).find_first_of("\t\n") != std::string::npos) return;
  std::error_code ignored;
  std::filesystem::create_directories(file_.parent_path(), ignored);
  survive_file_size_limit();
  // The first line break ends whatever a killed process left unfinished.
  std::ofstream(file_, std::ios::app) << '\n' + tuning_line(key, value) + '\n';
}

void TuningCache::read_new_lines() {
  std::ifstream file(file_);
  file.seekg(bytes_read_);
  for (std::string line; std::getline(file, line) && !file.eof();) {
    bytes_read_ += std::ssize(line) + 1;
    const std::size_t first_tab = line.find('\t');
    const std::size_t last_tab = line.rfind('\t');
    if (first_tab == last_tab) continue;
    const std::string key = line.substr(0, first_tab);
    const std::string value = line.substr(first_tab + 1, last_tab - first_tab - 1);
    if (line == tuning_line(key, value)) values_[key] = value;
  }
}

}  // namespace lockstep::inline device
