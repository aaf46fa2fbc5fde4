#include "simulator/file_guard.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <filesystem>
#include <string_view>

namespace lockstep::simulator {
namespace {

std::atomic<bool> guards_files = false;

}  // namespace

void guard_files() { guards_files = true; }

}  // namespace lockstep::simulator

// Snapshots and the predictor's parts are written as drafts, and then renamed.
int rename(const char* from, const char* to) noexcept {
  constexpr int kEndedBeforeSaving = 77;  // scripts/simulate-gpu takes this for success.
  const bool moves_aside = std::string_view(to).find("earlier/") != std::string_view::npos;
  const bool is_cached_kernel = std::string_view(to).ends_with(".kernel");
  if (!lockstep::simulator::guards_files || moves_aside || is_cached_kernel)
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
  if (std::string_view(from).ends_with(".partial")) unlink(from);
  const std::filesystem::path folder = std::filesystem::path(from).parent_path();
  if (folder.extension() == ".partial") rmdir(folder.c_str());
  std::fprintf(stderr, "--count computes nothing, so the run ends here and does not save %s.\n",
               to);
  _exit(kEndedBeforeSaving);
}
