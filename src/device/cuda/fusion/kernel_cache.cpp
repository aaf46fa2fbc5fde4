// A file holds the checksum of its rest, the key, a zero byte and the code.
#include "device/cuda/fusion/kernel_cache.h"

#include "core/error.h"
#include "device/tuning_cache.h"
#include "io/file.h"

namespace lockstep::cuda {
namespace {

std::string entry_for(const std::string& key, std::string_view code) {
  const std::string rest = '\n' + key + '\0' + std::string(code);
  return checksum_text(extend_checksum(0, rest)) + rest;
}

}  // namespace

std::filesystem::path default_kernel_folder() {
  std::filesystem::path tuning_file = default_tuning_file();
  return tuning_file.empty() ? tuning_file : tuning_file.replace_filename("kernels");
}

std::optional<std::string> KernelCache::find(const std::string& name,
                                             const std::string& key) const {
  constexpr Index kMostBytes = 64 << 20;
  const std::filesystem::path file = file_for(name, key);
  std::error_code unreadable;
  if (folder_.empty() || !std::filesystem::is_regular_file(file, unreadable)) return std::nullopt;
  try {
    const std::string entry = read_file(file, "cached kernel", kMostBytes);
    std::string code = entry.substr(entry.find('\0') + 1);
    if (entry == entry_for(key, code)) return code;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void KernelCache::store(const std::string& name, const std::string& key,
                        const std::string& code) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  try {
    write_file(file_for(name, key), entry_for(key, code));
  } catch (const Error&) {
    // The next run compiles the kernel again.
  }
}

std::filesystem::path KernelCache::file_for(const std::string& name, const std::string& key) const {
  return folder_ / fmt::format("{}.{}.kernel", name, checksum_text(extend_checksum(0, key)));
}

}  // namespace lockstep::cuda
