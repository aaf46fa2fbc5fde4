// A folder that plays /proc and /sys/fs/cgroup for one process.
#pragma once

#include <fmt/format.h>

#include "io/file.h"
#include "support/files.h"

namespace lockstep::test {

class PlayedHost {
 public:
  // `groups` is the text of /proc/self/cgroup.
  PlayedHost(const std::string& groups, Index resident_mebibytes) {
    write(root() / "proc/self/cgroup", groups);
    write(root() / "proc/self/status",
          fmt::format("Name:\ttrainer\nRssAnon:\t{:8} kB\n", resident_mebibytes << 10));
  }

  const fs::path& root() const { return scratch_.path(); }

  // `file` is relative to /sys/fs/cgroup.
  void set(const std::string& file, const std::string& text) const {
    write(root() / "sys/fs/cgroup" / file, text + "\n");
  }
  void set(const std::string& file, Index mebibytes) const {
    set(file, std::to_string(mebibytes << 20));
  }

 private:
  static void write(const fs::path& path, const std::string& text) {
    prepare_to_write(path);
    write_file(path, text);
  }

  Scratch scratch_;
};

}  // namespace lockstep::test
