#include "core/library.h"

#include <dlfcn.h>

#include <filesystem>

namespace lockstep::inline core {

std::string library_path(const void* function) {
  Dl_info library{};
  if (dladdr(function, &library) == 0) return "";
  std::error_code ignored;
  return std::filesystem::canonical(library.dli_fname, ignored);
}

}  // namespace lockstep::inline core
