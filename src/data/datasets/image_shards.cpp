// WebDataset's tar files, in which the members of one key make a sample: 0042.jpg and 0042.cls.
#include <glog/logging.h>

#include <future>
#include <list>
#include <mutex>
#include <set>

#include "core/error.h"
#include "core/parallel.h"
#include "core/text.h"
#include "data/datasets/image_files.h"
#include "data/datasets/shard_samples.h"
#include "data/lazy_image.h"
#include "io/path_pattern.h"
#include "io/scratch_file.h"

namespace lockstep::inline data {
namespace {

struct Shard {
  std::string path;
  bool is_compressed = false;
  ShardContents contents;
};

// Decompressed copies of the shards that were read last. Any thread may ask for one.
class UnpackedShards {
 public:
  using Copy = std::shared_ptr<const ScratchFile>;

  explicit UnpackedShards(Unpacking unpacking) : keeps_all_(unpacking == Unpacking::All) {}

  // The first thread that asks for a shard unpacks it, while others that need it wait.
  Copy operator[](const Shard& shard) {
    constexpr std::size_t kFewShards = 3;
    std::unique_lock lock(mutex_);
    const auto found = std::ranges::find(recent_, &shard, &Entry::first);
    if (found == recent_.end()) {
      recent_.emplace_front(&shard, std::async(std::launch::deferred, unpack, shard.path));
    } else {
      recent_.splice(recent_.begin(), recent_, found);
    }
    if (!keeps_all_ && recent_.size() > kFewShards) recent_.pop_back();
    const std::shared_future<Copy> copy = recent_.front().second;
    lock.unlock();
    return copy.get();
  }

 private:
  using Entry = std::pair<const Shard*, std::shared_future<Copy>>;

  static Copy unpack(const std::string& path) {
    try {
      const auto copy = std::make_shared<ScratchFile>();
      decompress_tar(path, [&](std::string_view piece) { copy->append(piece); });
      return copy;
    } catch (const Error& error) {
      // An Error would count as a bad sample, though the whole shard or a disk has failed.
      throw std::runtime_error(fmt::format("while unpacking {}: {}", path, error.what()));
    }
  }

  bool keeps_all_;
  std::mutex mutex_;
  std::list<Entry> recent_;  // The latest first.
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
  ImageShards(const std::string& pattern, const ShardOptions& options)
      : image_member_(options.image_member), unpacked_(options.unpacking) {
    for (const std::string& path : expand_paths(pattern))
      shards_.push_back({std::filesystem::absolute(path)});
    name_start_ = common_folder_length(shards_);
    parallel_for(std::ssize(shards_), options.threads,
                 [&](Index i) { list_samples(shards_[i], options.unpacking); });
    for (const Shard& shard : shards_) ends_.push_back(size() + std::ssize(shard.contents.samples));
    if (size() == 0) fail("{} holds no samples, such as 0042.jpg with 0042.cls.", pattern);
    log_unused_members(pattern);
  }

  Index size() const override { return ends_.empty() ? 0 : ends_.back(); }
  std::string place(Index index) const override { return find(index).first.path; }

  std::string path(Index index) const override {
    const auto [shard, number] = find(index);
    return shard.contents.names[number];
  }

  Metadata metadata(Index index) const override {
    const std::string& shard = find(index).first.path;
    return {.image_path = path(index),
            .shard = shard.substr(name_start_.value_or(shard.rfind('/') + 1))};
  }

  ImageFile read(Index index) const override {
    const auto [shard, number] = find(index);
    const ShardSample& sample = shard.contents.samples[number];
    ImageFile file{path(index)};
    if (!sample.image && image_member_.empty())
      fail("{} is no {} image, and has none beside it.", file.name, kImageFormatNames);
    if (!sample.image)
      fail("the sample of {} has no image \"{}\". Check image_member.", file.name, image_member_);
    file.bytes = read_member(shard, *sample.image);
    if (!sample.label) return file;
    file.label = cell_integer(trimmed(read_member(shard, *sample.label)));
    if (!file.label) fail("the .cls of {} does not hold a whole number.", file.name);
    return file;
  }

  std::string load(Index index, Metadata& metadata) const override {
    const auto [shard, number] = find(index);
    const ShardSample& sample = shard.contents.samples[number];
    if (sample.json) metadata.json = read_member(shard, *sample.json);
    ImageFile file = read(index);
    metadata.label = file.label;
    if (sample.caption) metadata.caption = parse_caption(read_member(shard, *sample.caption));
    return std::move(file.bytes);
  }

 private:
  void list_samples(Shard& shard, Unpacking unpacking) const {
    shard.is_compressed = is_compressed_tar(shard.path);
    if (shard.is_compressed && unpacking == Unpacking::Never) {
      fail(
          "{} is compressed, but a data layer reads samples in any order. Decompress it, or make a "
          "database of it with `convert_imageset --encoded \"\" SHARDS DATABASE`.",
          shard.path);
    }
    const std::vector<TarMember> members = list_tar(shard.path);
    shard.contents = at(shard.path, [&] { return group_into_samples(members, image_member_); });
  }

  void log_unused_members(const std::string& pattern) const {
    UnusedMembers images;
    UnusedMembers strays;
    for (const Shard& shard : shards_) {
      images.add(shard.contents.other_images);
      strays.add(shard.contents.strays);
    }
    LOG_IF(WARNING, images.count > 0 && image_member_.empty()) << fmt::format(
        "{}: passing over {} of samples that have several, such as {}. image_member chooses.",
        pattern, counted(images.count, "image"), images.first);
    LOG_IF(WARNING, strays.count > 0)
        << fmt::format("{}: passing over {} that no sample can use, such as {}.", pattern,
                       counted(strays.count, "file"), strays.first);
  }

  std::string read_member(const Shard& shard, FilePart member) const {
    if (member.bytes > kLargestImageFile) fail("a member of {} is larger than 1 GiB.", shard.path);
    return shard.is_compressed ? unpacked_[shard]->read(member)
                               : read_file_part(shard.path, member);
  }

  std::pair<const Shard&, Index> find(Index index) const {
    const auto number = std::ranges::upper_bound(ends_, index) - ends_.begin();
    return {shards_[number], index - (number > 0 ? ends_[number - 1] : 0)};
  }

  std::string image_member_;
  std::vector<Shard> shards_;
  std::vector<Index> ends_;                // For each shard, the index after its last sample.
  std::optional<std::size_t> name_start_;  // Where a shard's name starts in its path.
  mutable UnpackedShards unpacked_;
};

}  // namespace

std::unique_ptr<ImageFiles> open_image_shards(const std::string& pattern,
                                              const ShardOptions& options) {
  return std::make_unique<ImageShards>(pattern, options);
}

}  // namespace lockstep::inline data
