// Why the HDF5 library cannot read a file, and what to do about it. Callers hold the library's
// lock.
#pragma once

#include <cstdint>
#include <string>

namespace lockstep::inline formats {

// The failure of this thread's last call of the library, which the next call erases.
class Hdf5Failure {
 public:
  Hdf5Failure();

  // Whether the call could not lock a file because another program has locked it.
  bool is_lock_conflict() const;
  // The library's own reason, and then a remedy, such as "bad heap. Check that ...".
  std::string explanation() const;

 private:
  std::string reason_ = "it gives no reason";
};

// Throws Error if a dataset is stored through a filter, such as a compression, that the library
// has neither built in nor as a plugin. `layout` is the dataset's creation property list.
void require_hdf5_filters(std::int64_t layout);

}  // namespace lockstep::inline formats
