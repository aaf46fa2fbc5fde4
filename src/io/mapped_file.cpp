#include "io/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "core/error.h"
#include "core/handle.h"

namespace lockstep::inline io {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const auto require = [&](bool has_worked) {
    if (has_worked) return;
    fail("cannot map {}: {}. Check its permissions, and ulimit -v.", path.string(),
         std::strerror(errno));
  };
  const Handle<std::FILE*, std::fclose> file(std::fopen(path.c_str(), "rbe"));
  struct stat status {};
  require(file && fstat(fileno(file.get()), &status) == 0);
  size_ = status.st_size;
  start_ = mmap(nullptr, size_, PROT_READ, MAP_SHARED, fileno(file.get()), 0);
  require(start_ != MAP_FAILED);
}

MappedFile::~MappedFile() { munmap(start_, size_); }

}  // namespace lockstep::inline io
