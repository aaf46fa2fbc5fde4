#include "predictor/mask_paths.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "formats/safetensors.h"

namespace lockstep::predictor {

NameList mask_paths(const Dataset& dataset) {
  NameList paths;
  std::set<std::string> taken;
  for (Index index = 0; index < dataset.size(); ++index) {
    const Metadata metadata = dataset.metadata(index);
    const std::filesystem::path image =
        metadata.image_path.empty() ? std::to_string(index) : metadata.image_path;
    std::filesystem::path mask = kMaskFolder;
    if (!metadata.shard.empty()) mask /= std::filesystem::path(metadata.shard).stem();
    for (const std::filesystem::path& part : image.lexically_normal().relative_path())
      mask /= part == ".." ? "__" : part;
    std::string stem = safetensors_name(mask.replace_extension());  // JSON needs UTF-8.
    while (!taken.insert(stem).second) stem += fmt::format("_{}", index);
    paths.push_back(stem + ".png");
  }
  return paths;
}

bool is_mask_path(const std::filesystem::path& path) {
  return !path.empty() && *path.begin() == kMaskFolder && std::ranges::count(path, "..") == 0;
}

}  // namespace lockstep::predictor
