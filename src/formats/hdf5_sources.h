// The other files that hold the values of an HDF5 dataset. The library reads zeros, and reports
// nothing, where such a file is missing or short. Callers hold the library's lock.
#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace lockstep::inline formats {

// The file and the name of each dataset that a virtual dataset is made of, except those that a
// pattern names. Throws Error for a file that is in none of the places where the library looks.
std::set<std::pair<std::string, std::string>> virtual_sources(std::int64_t dataset);

// Throws Error unless the raw files of a dataset with external storage have all of its bytes.
void require_external_files(std::int64_t dataset);

}  // namespace lockstep::inline formats
