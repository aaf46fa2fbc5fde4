// WindowData: boxes in images, as R-CNN trains on, each warped to a square.
#include <algorithm>
#include <cmath>
#include <span>
#include <sstream>

#include "core/error.h"
#include "data/datasets/image_files.h"
#include "data/datasets/open_dataset.h"

namespace lockstep::inline data {
namespace {

// From the first pixel to the last, along one axis.
struct Extent {
  Index length() const { return last - first + 1; }

  int first;
  int last;
};

struct ImageWindow {
  Index entry;  // The window's entry in the file. `image` is the entry that has its image's path.
  Index image;
  int label;
  Extent x;
  Extent y;
};

// The part of a window's axis that the image has, and where that lands in the crop.
struct Warp {
  Warp(Extent window, double half, Index image, Index side, double growth, bool reversed) {
    if (half > 0) {
      const double centre = window.first + static_cast<double>(window.length()) / 2;
      window = {static_cast<int>(std::lround(centre - half * growth)),
                static_cast<int>(std::lround(centre + half * growth))};
    }
    first = std::max(window.first, 0);
    length = std::min<Index>(window.last, image - 1) - first + 1;
    if (length < 1) fail("the window lies outside its image.");
    const auto scaled = [&](Index pixels) {
      return std::lround(static_cast<double>(pixels * side) / static_cast<double>(window.length()));
    };
    const Index before = reversed ? window.last - (first + length - 1) : first - window.first;
    const Index margin = std::min(scaled(before), side - 1);
    placed_length = std::clamp<Index>(scaled(length), 1, side - margin);
    placed_first = reversed ? side - margin - placed_length : margin;
  }

  Index first;
  Index length;
  Index placed_first;  // Before mirroring.
  Index placed_length;
};

class WindowDataset final : public Dataset {
 public:
  WindowDataset(const proto::WindowDataParameter& config, Transform own)
      : transform_(std::move(own)),
        config_(config),
        side_(transform_.config().crop_size()),
        file_(config.source(), "window file"),
        root_(config.root_folder()) {
    root_.require_files();
    refuse_crop_settings(transform_.config());
    if (side_ <= 2 * Index{config.context_pad()})
      fail("WindowData needs a crop_size above twice its context_pad.");
    if (config.crop_mode() != "warp" && config.crop_mode() != "square")
      fail(R"(crop_mode must be "warp" or "square".)");
    if (!(config.fg_fraction() >= 0 && config.fg_fraction() <= 1))
      fail("fg_fraction must be from 0 to 1.");

    std::vector<ImageWindow> background;
    for (Index next = 0; next < file_.size();) add_image(next, background);
    objects_ = std::ssize(windows_);
    windows_.insert(windows_.end(), background.begin(), background.end());
    if ((objects_ == 0 && config.fg_fraction() > 0) ||
        (background.empty() && config.fg_fraction() < 1)) {
      fail("{} has {} and {}. Check fg_threshold, bg_threshold and fg_fraction.", config.source(),
           counted(objects_, "foreground window"),
           counted(std::ssize(background), "background window"));
    }
  }

  const Transform* transform() const override { return &transform_; }
  Index size() const override { return std::ssize(windows_); }
  std::string place(Index index) const override { return file_.place(windows_[index].entry); }
  std::string path(Index index) const override { return root_ / file_[windows_[index].image]; }
  std::optional<Quota> quota() const override { return Quota{objects_, config_.fg_fraction()}; }

  Index listed_number(Index index) const override {
    const auto count_before = [&](std::span<const ImageWindow> group) {
      return std::ranges::lower_bound(group, windows_[index].entry, {}, &ImageWindow::entry) -
             group.begin();
    };
    const std::span all(windows_);
    return count_before(all.first(objects_)) + count_before(all.subspan(objects_));
  }

  void require_well_formed() const override {
    for (Index i = 0; i < size(); ++i) {
      if (std::abs(windows_[i].label) > kExactInFloat)
        at(place(i), [&] { transform_.label(windows_[i].label); });
    }
  }

  Sample read(const ReadRequest& request) const override {
    const ImageWindow& window = windows_[request.index];
    const std::string file = path(request.index);
    const LazyImage image =
        lazy_encoded_image(read_image_file(file, kListPathRemedy), Colors::Bgr, file);
    Rng rng(request.key);
    const bool mirrored = transform_.config().mirror() && rng.below(2) == 1;
    return transform_.apply(image, crop_of(window, image.size, mirrored),
                            transform_.label(window.label), rng);
  }

  std::vector<float> whole_top(Index index, int top) const override {
    if (top != kLabelField) return {};
    return transform_.label(windows_[index].label).values;
  }

 private:
  // "# number", the path, the channels, height and width, the count, and that many windows.
  void add_image(Index& next, std::vector<ImageWindow>& background) {
    const auto line = [&] {
      if (next == file_.size()) fail("{}: the file ends within an image.", file_.place(next - 1));
      return file_[next++];
    };
    const auto require = [&](bool holds, std::string_view what) {
      if (!holds) fail("{}: this line must be {}.", file_.place(next - 1), what);
    };
    require(line().starts_with('#'), "\"# number\", which starts an image");
    const Index image = next;
    line();
    std::vector<int> header;
    while (header.size() < 4) {
      std::istringstream words(line());
      for (int number = 0; words >> number;) header.push_back(number);
      require(words.eof() && header.size() <= 4, "the channels, height, width or count of windows");
    }
    for (int i = 0; i < header[3]; ++i) {
      ImageWindow window{next, image};
      float overlap = 0;
      std::istringstream words(line());
      words >> window.label >> overlap >> window.x.first >> window.y.first >> window.x.last >>
          window.y.last;
      const auto is_sound = [](Extent axis) {
        constexpr int kFarthest = 1 << 16;
        return axis.first <= axis.last && axis.first > -kFarthest && axis.last < kFarthest;
      };
      require(!words.fail() && words.eof() && is_sound(window.x) && is_sound(window.y),
              "\"label overlap x1 y1 x2 y2\", with x1 <= x2 and y1 <= y2");
      if (overlap >= config_.fg_threshold()) {
        require(window.label > 0, "of a label above 0, since it is in the foreground");
        windows_.push_back(window);
      } else if (overlap < config_.bg_threshold()) {
        background.emplace_back(window).label = 0;
      }
    }
  }

  Crop crop_of(const ImageWindow& window, Size image, bool mirrored) const {
    const bool is_square = config_.crop_mode() == "square";
    const auto half = [&](Extent own) {
      const Index length =
          is_square ? std::max(window.x.length(), window.y.length()) : own.length();
      return is_square || config_.context_pad() > 0 ? static_cast<double>(length) / 2 : 0;
    };
    const double growth =
        static_cast<double>(side_) / static_cast<double>(side_ - 2 * Index{config_.context_pad()});
    const Warp y(window.y, half(window.y), image.height, side_, growth, false);
    const Warp x(window.x, half(window.x), image.width, side_, growth, mirrored);
    Crop crop(Resampling::resize({y.first, x.first, {y.length, x.length}},
                                 {y.placed_length, x.placed_length}, Filter::Bilinear));
    crop.output = {side_, side_};
    crop.placed.top = y.placed_first;
    crop.placed.left = x.placed_first;
    crop.mirrored = mirrored;
    const ImageRegion mean = centered(crop.output, transform_.normalization().mean_size());
    crop.mean_top = mean.top;
    crop.mean_left = mean.left;
    crop.mirrors_mean = false;
    return crop;
  }

  Transform transform_;
  proto::WindowDataParameter config_;
  Index side_;
  ListFile file_;
  ListRoot root_;
  std::vector<ImageWindow> windows_;  // The foreground windows come first.
  Index objects_ = 0;
};

}  // namespace

std::unique_ptr<Dataset> open_dataset(const proto::WindowDataParameter& config,
                                      Transform transform) {
  return std::make_unique<WindowDataset>(config, std::move(transform));
}

}  // namespace lockstep::inline data
