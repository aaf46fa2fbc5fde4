#include "data/hdf5_source.h"

#include <list>
#include <sstream>

#include "core/error.h"
#include "formats/file.h"
#include "formats/hdf5.h"

namespace lockstep {
namespace {

class Hdf5Source final : public Source {
 public:
  Hdf5Source(const std::string& list, std::vector<std::string> tops) : tops_(std::move(tops)) {
    if (is_hdf5_file(list))
      fail("{} is an HDF5 file. The source is a text file that lists those.", list);
    std::istringstream lines(read_text_file(list, "list of HDF5 files"));
    std::string line;
    for (int number = 1; std::getline(lines, line); ++number) {
      line.erase(line.find_last_not_of(" \t\r") + 1);
      line.erase(0, line.find_first_not_of(" \t"));
      if (!line.empty()) at(fmt::format("{}:{}", list, number), [&] { add_file(line); });
    }
    if (size() == 0) fail("the files in {} hold no samples.", list);
  }

  Index size() const override { return ends_.empty() ? 0 : ends_.back(); }
  std::vector<Shape> shapes() const override { return shapes_; }

  void read(Index index, RandomKey /*key*/, std::span<float* const> tops) override {
    const auto number = std::ranges::upper_bound(ends_, index) - ends_.begin();
    const Hdf5File& file = opened(paths_[number]);
    const Index row = index - (number > 0 ? ends_[number - 1] : 0);
    for (std::size_t i = 0; i < tops_.size(); ++i) file.read_row(tops_[i], row, tops[i]);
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

  const Hdf5File& opened(const std::string& path) {
    constexpr std::size_t kMostOpen = 256;
    constexpr Index kCacheBytes = 1 << 30;  // For all of them.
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
  std::vector<Index> ends_;  // Of each file's samples.
  std::list<std::pair<std::string, Hdf5File>> open_;
};

}  // namespace

std::unique_ptr<Source> open_hdf5_source(const std::string& list, std::vector<std::string> tops) {
  return std::make_unique<Hdf5Source>(list, std::move(tops));
}

}  // namespace lockstep
