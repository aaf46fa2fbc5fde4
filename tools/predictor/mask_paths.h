// Where the masks of a job's images lie in its output folder.
#pragma once

#include <filesystem>

#include "data/dataset.h"
#include "formats/name_list.h"

namespace lockstep::predictor {

inline constexpr const char* kMaskFolder = "masks";

// "masks/cats/7.png" for "cats/7.jpg". An input without a path, or whose name an earlier one has
// taken, gets its index in the name.
NameList mask_paths(const Dataset& dataset);

// Whether a path that was read from a file stays within the folder of masks.
bool is_mask_path(const std::filesystem::path& path);

}  // namespace lockstep::predictor
