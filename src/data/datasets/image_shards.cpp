// WebDataset's tar files, in which the members of one key make a sample: 0042.jpg and 0042.cls.
#include <set>
#include <unordered_map>

#include "core/error.h"
#include "core/parallel.h"
#include "core/text.h"
#include "data/datasets/image_files.h"
#include "data/lazy_image.h"
#include "formats/tar.h"
#include "io/path_pattern.h"

namespace lockstep::inline data {
namespace {

struct Shard {
  struct Entry {
    std::optional<FilePart> image;
    std::optional<FilePart> label;
    std::optional<FilePart> caption;
  };

  // The members of one key need not be adjacent, since `tar` does not sort a folder.
  void index() {
    std::unordered_map<std::string, std::size_t> known;
    std::unordered_map<std::string, FilePart> captions;
    std::vector<std::string> own_names;
    for (const auto& [name, part] : list_tar(path)) {
      const std::size_t start = name.rfind('/') + 1;
      const std::size_t dot = name.rfind('.');
      if (name[start] == '.' || dot == std::string::npos || dot < start) continue;
      const std::string extension = lower_case(name.substr(dot + 1));
      const bool is_image = is_image_extension(extension);
      if (extension == "txt") captions[name.substr(0, dot)] = part;
      if (!is_image && extension != "cls") continue;
      const auto [entry, is_new] = known.try_emplace(name.substr(0, dot), entries.size());
      if (is_new) {
        entries.emplace_back();
        own_names.push_back(name);
      }
      auto& wanted = is_image ? entries[entry->second].image : entries[entry->second].label;
      if (wanted) fail("{} has {} and another member of that key and kind. Keep one.", path, name);
      wanted = part;
      if (is_image) own_names[entry->second] = name;
    }
    for (const auto& [key, part] : captions) {
      if (known.contains(key)) entries[known[key]].caption = part;
    }
    // 0042.depth.png belongs to the sample 0042 if that exists, but cat.1.jpg is a sample itself.
    for (std::size_t i = 0; const Entry& entry : std::exchange(entries, {})) {
      const std::string& name = own_names[i++];
      const std::size_t dot = name.find('.', name.rfind('/') + 1);
      if (dot != name.rfind('.') && !entry.label && known.contains(name.substr(0, dot))) continue;
      entries.push_back(entry);
      names.push_back(name);
    }
  }

  std::string read(FilePart member) const {
    if (member.bytes > kLargestImageFile) fail("a member of {} is larger than 1 GiB.", path);
    return read_file_part(path, member);
  }

  std::string path;
  std::vector<Entry> entries;
  NameList names;
};

// Shards are known by their file names. If two share one, all are known by their paths within the
// folder that holds them all, and this returns the length of that folder's path, with its slash.
std::optional<std::size_t> common_folder_length(const std::vector<Shard>& shards) {
  std::set<std::string> paths;
  std::set<std::string> names;
  for (const Shard& shard : shards) {
    paths.insert(shard.path);
    names.insert(std::filesystem::path(shard.path).filename());
  }
  if (names.size() == paths.size()) return std::nullopt;
  const std::string& first = *paths.begin();
  const auto common = std::ranges::mismatch(first, *paths.rbegin()).in1 - first.begin();
  return first.rfind('/', common - 1) + 1;
}

class ImageShards final : public ImageFiles {
 public:
  ImageShards(const std::string& pattern, int threads) {
    for (const std::string& path : expand_paths(pattern))
      shards_.push_back({std::filesystem::absolute(path)});
    name_start_ = common_folder_length(shards_);
    parallel_for(std::ssize(shards_), threads, [&](Index i) { shards_[i].index(); });
    for (const Shard& shard : shards_) ends_.push_back(size() + std::ssize(shard.entries));
    if (size() == 0) fail("{} holds no samples, such as 0042.jpg with 0042.cls.", pattern);
  }

  Index size() const override { return ends_.empty() ? 0 : ends_.back(); }
  std::string place(Index index) const override { return find(index).first.path; }

  std::string path(Index index) const override {
    const auto [shard, entry] = find(index);
    return shard.names[entry];
  }

  Metadata metadata(Index index) const override {
    const auto [shard, entry] = find(index);
    return {.image_path = shard.names[entry],
            .shard = shard.path.substr(name_start_.value_or(shard.path.rfind('/') + 1))};
  }

  ImageFile read(Index index) const override {
    const auto [shard, entry] = find(index);
    const auto [image, label, text] = shard.entries[entry];
    ImageFile file{shard.names[entry]};
    if (!image) fail("{} has no image beside it.", file.name);
    file.bytes = shard.read(*image);
    if (label) file.label = to_integer(trimmed(shard.read(*label)));
    if (label && !file.label) fail("the .cls of {} does not hold a whole number.", file.name);
    return file;
  }

  std::string load(Index index, Metadata& metadata) const override {
    ImageFile file = read(index);
    metadata.label = file.label;
    const auto [shard, entry] = find(index);
    if (const std::optional<FilePart> caption = shard.entries[entry].caption)
      metadata.caption = parse_caption(shard.read(*caption));
    return std::move(file.bytes);
  }

 private:
  std::pair<const Shard&, Index> find(Index index) const {
    const auto number = std::ranges::upper_bound(ends_, index) - ends_.begin();
    return {shards_[number], index - (number > 0 ? ends_[number - 1] : 0)};
  }

  std::vector<Shard> shards_;
  std::vector<Index> ends_;                // For each shard, the index after its last sample.
  std::optional<std::size_t> name_start_;  // Where a shard's name starts in its path.
};

}  // namespace

std::unique_ptr<ImageFiles> open_image_shards(const std::string& pattern, int threads) {
  return std::make_unique<ImageShards>(pattern, threads);
}

}  // namespace lockstep::inline data
