// A shared library, as this process loaded it.
#pragma once

#include <string>

namespace lockstep::inline core {

struct Library {
  std::string name;
  std::string version;  // The version and the path are empty if the library is not installed.
  std::string path;
};

// The file that holds a function. Links are followed, since often only its name tells the release.
std::string library_path(const void* function);

template <class Result, class... Arguments>
std::string library_path(Result (*function)(Arguments...)) {
  return library_path(reinterpret_cast<const void*>(function));
}

}  // namespace lockstep::inline core
