// SegData: images, each with an image of labels.
#include <cmath>

#include "core/error.h"
#include "data/datasets/open_dataset.h"

namespace lockstep::inline data {
namespace {

SampleList open_pair_list(const proto::SegDataParameter& config) {
  ListOptions options = list_options_of(config, LabelUse::Unparsed);
  if (!config.has_root_folder()) options.root = config.root_dir();
  return {config.source(), ListKind::ImagePairs, options};
}

constexpr int kMostRedraws = 10;

Image shown_labels(const Image& labels, const Crop& crop) {
  Resampling nearest = crop.resampling;
  nearest.filter = Filter::Nearest;
  return resample(labels, nearest);
}

bool is_dominated(const Image& labels) {
  std::array<Index, 256> counts{};
  for (const std::uint8_t label : labels.values) ++counts[label];
  return 5 * std::ranges::max(counts) > 4 * labels.size.area();
}

class SegmentationDataset final : public Dataset {
 public:
  SegmentationDataset(const proto::SegDataParameter& config, Transform own)
      : transform_(std::move(own)),
        config_(config),
        settings_(transform_.config()),
        list_(open_pair_list(config)) {
    refuse_crop_settings(settings_);
    if (settings_.has_mean_file() || transform_.mixes())
      fail("SegData takes no mean_file, mixup_alpha or cutmix_alpha.");
    const auto& ratios = settings_.scale_ratios();
    if (!ratios.empty() &&
        !(ratios.size() == 2 && ratios[0] > 0 && ratios[0] <= ratios[1] && ratios[1] <= 16))
      fail("give two scale_ratios or none: the least and the most, above 0 and at most 16.");
    at("ignore_label", [&] { exact_float(config.ignore_label()); });
    if (settings_.stride() < 1) fail("stride must be at least 1.");
    if (std::min({settings_.upper_size(), settings_.upper_height(), settings_.upper_width()}) < 0)
      fail("upper_size, upper_height and upper_width must not be negative.");
  }

  const Transform* transform() const override { return &transform_; }
  Index size() const override { return list_.size(); }
  std::string place(Index index) const override { return list_.place(index); }
  std::string path(Index index) const override { return list_.locate(list_[index].path); }
  void require_well_formed() const override { list_.require_well_formed(); }

  Sample read(const ReadRequest& request) const override {
    const LazyImage lazy_image = open(path(request.index), Colors::Bgr);
    const Image labels = labels_of(request.index);
    if (labels.size != lazy_image.size) {
      fail("{} is {}x{}, but its labels in {} are {}x{}. Give both one size.", path(request.index),
           lazy_image.size.height, lazy_image.size.width, labels_path(request.index),
           labels.size.height, labels.size.width);
    }
    if (request.thorough) lazy_image.whole();

    Rng rng(request.key);
    for (int redraws = config_.balance() && !request.is_paired ? kMostRedraws : 0;; --redraws) {
      const Crop crop = choose(lazy_image.size, request.is_paired, rng);
      const Image shown = shown_labels(labels, crop);
      if (redraws == 0 || !is_dominated(shown))
        return transform_.apply(lazy_image, crop, placed_labels(shown, crop), rng);
    }
  }

  // Paired data sets cannot follow a redraw, so `balance` looks for a key whose first crop will do.
  RandomKey preferred_key(const ReadRequest& request) const override {
    RandomKey key = request.key;
    if (!config_.balance()) return key;
    try {
      const Image labels = labels_of(request.index);
      for (int redraws = 0; redraws < kMostRedraws; ++redraws, key = key.with("balance")) {
        Rng rng(key);
        if (!is_dominated(shown_labels(labels, choose(labels.size, true, rng)))) break;
      }
    } catch (const Error&) {
      // Reading the sample reports it.
    }
    return key;
  }

  std::vector<float> whole_top(Index index, int top) const override {
    if (top != kLabelField) return {};
    const Image labels = labels_of(index);
    return {labels.values.begin(), labels.values.end()};
  }

 private:
  std::string labels_path(Index index) const { return list_.locate(list_[index].labels[0]); }
  Image labels_of(Index index) const { return open(labels_path(index), Colors::Labels).whole(); }

  LazyImage open(const std::string& file, Colors colors) const {
    return lazy_encoded_image(read_image_file(file, list_.path_remedy()), colors, file);
  }

  Size output_for(Size scaled) const {
    if (const Index side = settings_.crop_size(); side > 0) return {side, side};
    const auto side = [&](Index length, Index most) {
      if (settings_.upper_size() > 0) most = settings_.upper_size();
      length -= length % settings_.stride();
      if (length == 0) fail("the image is smaller than the stride, {}.", settings_.stride());
      return most > 0 ? std::min(length, most) : length;
    };
    return {side(scaled.height, settings_.upper_height()),
            side(scaled.width, settings_.upper_width())};
  }

  Crop choose(Size image, bool is_paired, Rng& rng) const {
    const auto& ratios = settings_.scale_ratios();
    const double ratio = ratios.empty() ? 1 : rng.between(ratios[0], ratios[1]);
    const auto side = [&](Index length) {
      return std::max<Index>(std::llround(static_cast<double>(length) * ratio), 1);
    };
    const Size scaled{side(image.height), side(image.width)};
    if (scaled.area() > kMostPixels) fail("the image is too large for these scale_ratios.");
    const Size output = output_for(scaled);
    const Size part{std::min(output.height, scaled.height), std::min(output.width, scaled.width)};
    // In a test, a paired layer draws no position for a whole image, so its first draw is the
    // mirror.
    const bool is_central =
        !transform_.training() && (settings_.crop_size() > 0 || (is_paired && part == scaled));
    Crop crop(
        {{0, 0, image}, scaled, is_central ? centered(part, scaled) : anywhere(part, scaled, rng)});
    crop.output = output;
    crop.mirrored = settings_.mirror() && rng.below(2) == 1;
    return crop;
  }

  Tensor placed_labels(const Image& shown, const Crop& crop) const {
    const auto [height, width] = crop.output;
    Tensor labels(Shape{1, height, width}, static_cast<float>(config_.ignore_label()));
    for (Index row = 0; row < shown.size.height; ++row) {
      float* const line = &labels.values[row * width];
      std::copy_n(shown.at(row), shown.size.width, line);
      if (crop.mirrored) std::reverse(line, line + width);
    }
    return labels;
  }

  Transform transform_;
  proto::SegDataParameter config_;
  const proto::TransformationParameter& settings_;
  SampleList list_;
};

}  // namespace

std::unique_ptr<Dataset> open_dataset(const proto::SegDataParameter& config, Transform transform) {
  return std::make_unique<SegmentationDataset>(config, std::move(transform));
}

}  // namespace lockstep::inline data
