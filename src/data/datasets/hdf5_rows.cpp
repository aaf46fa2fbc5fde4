// HDF5Data: the rows of datasets in a list of HDF5 files.
#include <list>
#include <mutex>

#include "core/error.h"
#include "data/datasets/open_dataset.h"
#include "formats/hdf5.h"

namespace lockstep::inline data {
namespace {

class Hdf5Dataset final : public Dataset {
 public:
  Hdf5Dataset(const proto::HDF5DataParameter& config, std::vector<std::string> tops)
      : tops_(std::move(tops)) {
    if (is_hdf5_file(config.source()))
      fail("{} is an HDF5 file. The source is a text file that lists those.", config.source());
    const SampleList list(config.source(), ListKind::Hdf5Files,
                          list_options_of(config, LabelUse::Unparsed));
    for (Index i = 0; i < list.size(); ++i)
      at(list.place(i), [&] { add_file(list.locate(list[i].path)); });
    if (size() == 0) fail("the files in {} hold no samples.", config.source());
  }

  Index size() const override { return ends_.empty() ? 0 : ends_.back(); }

  Fields fields() const override {
    Fields result;
    for (const Shape& shape : shapes_) result.push_back({shape});
    return result;
  }

  std::string place(Index index) const override {
    const auto [file, row] = find(index);
    return fmt::format("{}, row {}", paths_[file], row);
  }

  Sample read(const ReadRequest& request) const override {
    const auto [number, row] = find(request.index);
    const std::lock_guard lock(mutex_);
    const Hdf5File& file = opened(paths_[number]);
    Sample sample;
    for (std::size_t i = 0; i < tops_.size(); ++i)
      file.read_row(tops_[i], row, sample.add({shapes_[i]}));
    return sample;
  }

  std::vector<float> whole_top(Index index, int top) const override {
    const auto [number, row] = find(index);
    std::vector<float> values(shapes_[top].count());
    const std::lock_guard lock(mutex_);
    opened(paths_[number]).read_row(tops_[top], row, values.data());
    return values;
  }

 private:
  void add_file(const std::string& path) {
    const Hdf5File file(path);
    const Index rows = file.shape(tops_[0])[0];
    for (std::size_t i = 0; i < tops_.size(); ++i) {
      const Shape shape = file.shape(tops_[i]);
      if (paths_.empty()) shapes_.push_back(shape.slice(1, shape.rank()));
      const Shape wanted = Shape{rows}.joined(shapes_[i]);
      if (shape != wanted) {
        fail("\"{}\" in {} is {}, but must be {} to go with the other datasets and files.",
             tops_[i], path, shape, wanted);
      }
    }
    ends_.push_back(size() + rows);
    paths_.push_back(path);
  }

  std::pair<Index, Index> find(Index index) const {
    const auto file = std::ranges::upper_bound(ends_, index) - ends_.begin();
    return {file, index - (file > 0 ? ends_[file - 1] : 0)};
  }

  const Hdf5File& opened(const std::string& path) const {
    constexpr std::size_t kMostOpen = 256;
    constexpr Index kCacheBytes = 1 << 30;  // Shared by all open files.
    for (const auto& [known, file] : open_) {
      if (known == path) return file;
    }
    if (open_.size() == kMostOpen) open_.pop_back();
    const Index cache =
        kCacheBytes / static_cast<Index>(std::min(paths_.size(), kMostOpen) * tops_.size());
    return open_.emplace_front(std::piecewise_construct, std::tuple(path), std::tuple(path, cache))
        .second;
  }

  std::vector<std::string> tops_;
  std::vector<Shape> shapes_;
  std::vector<std::string> paths_;
  std::vector<Index> ends_;  // For each file, the index after its last sample.
  mutable std::mutex mutex_;
  mutable std::list<std::pair<std::string, Hdf5File>> open_;
};

}  // namespace

std::unique_ptr<Dataset> open_dataset(const proto::HDF5DataParameter& config,
                                      std::vector<std::string> tops) {
  return std::make_unique<Hdf5Dataset>(config, std::move(tops));
}

}  // namespace lockstep::inline data
