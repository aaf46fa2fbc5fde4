#include "io/move_aside.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>

#include "core/error.h"
#include "core/progress_tracker.h"
#include "core/text.h"
#include "io/atomic_file.h"

namespace lockstep::inline io {
namespace {

namespace fs = std::filesystem;

// A link that leads nowhere counts, since renaming would replace it.
bool is_name_taken(const fs::path& path) {
  std::error_code unknown;
  return fs::exists(fs::symlink_status(path, unknown));
}

}  // namespace

void move_file(const fs::path& from, const fs::path& to) {
  const BlockingScope wait(WaitReason::File, to.native());
  std::error_code error;
  fs::create_directories(fs::absolute(to).parent_path(), error);
  if (!error) error = rename_and_sync(from, to);
  if (error) {
    fail("cannot move {} to {}: {}. Check the folders' permissions and their disk.", from.string(),
         to.string(), error.message());
  }
}

fs::path move_aside(std::vector<fs::path> files, const fs::path& archive) {
  std::erase_if(files, std::not_fn(is_name_taken));
  if (files.empty()) return {};
  fs::path folder = archive / "1";
  const auto clashes = [&](const fs::path& file) {
    return is_name_taken(folder / file.filename());
  };
  for (int number = 2; std::ranges::any_of(files, clashes); ++number)
    folder = archive / std::to_string(number);
  std::vector<std::string> names;
  for (const fs::path& file : files) {
    move_file(file, folder / file.filename());
    names.push_back(file);
  }
  LOG(INFO) << fmt::format("Moved the earlier {} to {}/", fmt::join(names, ", "), folder.string());
  return folder;
}

std::vector<fs::path> archived_folders(const fs::path& archive) {
  std::error_code absent;
  std::vector<fs::path> folders(fs::directory_iterator(archive, absent), {});
  std::ranges::sort(folders, std::greater(),
                    [](const fs::path& folder) { return to_integer(folder.filename().string()); });
  return folders;
}

}  // namespace lockstep::inline io
