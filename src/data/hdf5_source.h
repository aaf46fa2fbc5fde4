// The rows of datasets in a list of HDF5 files.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/source.h"

namespace lockstep {

// `list` names one file a line. Each has a dataset for each top, of that top's name.
std::unique_ptr<Source> open_hdf5_source(const std::string& list, std::vector<std::string> tops);

}  // namespace lockstep
