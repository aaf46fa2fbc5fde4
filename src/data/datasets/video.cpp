// The clips of a video list as a data set. A sample has a snippet of frames from each segment.
#include <glog/logging.h>

#include <algorithm>

#include "core/error.h"
#include "core/portable.h"
#include "data/datasets/open_dataset.h"
#include "data/datasets/video_clips.h"

namespace lockstep::inline data {
namespace {

class VideoDataset final : public EncodedDataset {
 public:
  VideoDataset(const proto::VideoDataParameter& config, const ListOptions& list, Preprocessor own,
               Index segments)
      : EncodedDataset(std::move(own)),
        clips_(config, list),
        spread_segments_(round_up(segments, config.num_segments())),
        groups_(std::max<Index>(spread_segments_ / config.num_segments(), 1)) {
    LOG_IF(INFO, spread_segments_ != segments)
        << fmt::format("Taking {} segments, since the net takes {} at a time.", spread_segments_,
                       config.num_segments());
  }

  Index size() const override { return clips_.list().size(); }
  Index views() const override { return groups_ * preprocessor().crops(); }
  std::string place(Index index) const override { return clips_.list().place(index); }
  std::string path(Index index) const override { return clips_.path(clips_[index]); }
  ClassLabels* class_labels() override { return clips_.class_labels(); }
  Cells label_names() const override { return clips_.list().label_names(); }

  Metadata metadata(Index index) const override {
    const Clip clip = clips_[index];
    return {.video_path = clip.folder, .label = clip.label};
  }

  void require_well_formed() const override {
    clips_.list().require_well_formed([&](const Label& label) { transform()->label(label); });
  }

  Sample read(const ReadRequest& request) const override {
    const Clip clip = clips_[request.index];
    clips_.require_snippet(clip);
    if (request.thorough) decode_all(clip);
    std::vector<LazyImage> frames;
    for (const std::string& file : frame_files(clip, 0, request.key))
      clips_.append_image(clips_.read_image(clip, file), file, frames);
    Tensor label = transform()->label(clip.label.value_or(0));
    label.shape = {label.shape.count(), 1, 1};
    return std::move(views_of(std::move(frames), label, request.key).front());
  }

  EncodedSample load(Index index, Metadata& /*metadata*/) const override {
    const Clip clip = clips_[index];
    clips_.require_snippet(clip);
    EncodedSample encoded{"clip"};
    for (Index group = 0; group < groups_; ++group) {
      for (const std::string& file : frame_files(clip, group, {}))
        encoded.pieces.push_back(clips_.read_image(clip, file));
    }
    return encoded;
  }

  std::vector<Sample> decode(Index index, EncodedSample encoded) const override {
    const Clip clip = clips_[index];
    auto piece = encoded.pieces.begin();
    std::vector<Sample> views;
    for (Index group = 0; group < groups_; ++group) {
      std::vector<LazyImage> frames;
      for (const std::string& file : frame_files(clip, group, {}))
        clips_.append_image(std::move(*piece++), file, frames);
      std::ranges::move(views_of(std::move(frames), label_of(0), {}), std::back_inserter(views));
    }
    return views;
  }

  DecodeSettings settings() const override {
    const proto::VideoDataParameter& config = clips_.config();
    DecodeSettings all = preprocessor().settings();
    all.erase("colors");
    all["frames"] = config.modality() == proto::VideoDataParameter::FLOW
                        ? "flow"
                        : (transform()->config().rgb() ? "rgb" : "bgr");
    if (spread_segments_ > 0) all["segments"] = std::to_string(spread_segments_);
    if (config.has_name_pattern()) all["name_pattern"] = config.name_pattern();
    if (config.length_first()) all["length_first"] = "true";
    all["num_segments"] = std::to_string(config.num_segments());
    all["new_length"] = std::to_string(config.new_length());
    all["step"] = std::to_string(clips_.step());
    return all;
  }

  std::vector<float> whole_top(Index index, int top) const override {
    if (top != kLabelField) return {};
    return transform()->label(clips_[index].label.value_or(0)).values;
  }

 private:
  // How many frames come before the snippet that is taken from a segment.
  Index snippet_start(const Clip& clip, Index segment, Rng& rng) const {
    const proto::VideoDataParameter& config = clips_.config();
    // A data layer's segments are whole frames long, which would not spread many over a short clip.
    if (spread_segments_ > 0) {
      const Index starts = std::max<Index>(clip.frames - config.new_length() + 1, 1);
      return (2 * segment + 1) * starts / (2 * spread_segments_);
    }
    const Index duration = clip.frames / config.num_segments();
    const Index starts = duration - config.new_length() + 1;
    if (!transform()->training()) return starts < 1 ? 0 : segment * duration + starts / 2;
    if (starts < 1) return config.length_first() ? segment * duration : 0;
    return segment * duration + rng.below(starts);
  }

  // A group takes every groups_-th segment, so the net sees all of the clip, as it did in training.
  std::vector<std::string> frame_files(const Clip& clip, Index group, RandomKey key) const {
    const proto::VideoDataParameter& config = clips_.config();
    const bool jitters = config.rand_step() && transform()->training();
    const Index step = clips_.step();
    Rng rng(key.with("frames"));
    std::vector<std::string> files;
    for (Index segment = 0; segment < config.num_segments(); ++segment) {
      const Index start = snippet_start(clip, segment * groups_ + group, rng);
      for (Index i = 0; i < config.new_length(); i += step) {
        const Index number = std::min(start + i + 1 + (jitters ? rng.below(step) : 0), clip.frames);
        std::ranges::move(clips_.files(clip, number), std::back_inserter(files));
      }
    }
    return files;
  }

  std::vector<Sample> views_of(std::vector<LazyImage> frames, const Tensor& label,
                               RandomKey key) const {
    std::vector<Sample> views = preprocessor().apply(stacked(std::move(frames)), label, key);
    for (Sample& view : views) clips_.order_channels(view);
    return views;
  }

  void decode_all(const Clip& clip) const {
    std::vector<LazyImage> frames;  // The first frame stays, to compare the others' sizes with.
    for (Index number = 1; number <= clip.frames; ++number) {
      for (const std::string& file : clips_.files(clip, number)) {
        clips_.append_image(clips_.read_image(clip, file), file, frames);
        frames.back().whole();
        frames.resize(1);
      }
    }
  }

  VideoClips clips_;
  Index spread_segments_;  // 0 for the segments of a data layer.
  Index groups_;           // How many times the net runs on each crop, to see all segments.
};

// A short list of values repeats over the channels. But length_first puts all frames of one colour
// next to each other, so a value for each colour would land on the wrong channels.
void refuse_values_by_color(const proto::VideoDataParameter& config,
                            const google::protobuf::RepeatedField<float>& values,
                            std::string_view field) {
  const bool is_flow = config.modality() == proto::VideoDataParameter::FLOW;
  const Index frames = config.new_length() / (is_flow ? 1 : config.step());
  const int colors = is_flow ? 2 : config.grayscale() ? 1 : 3;
  if (!config.length_first() || frames == 1) return;
  if (values.size() != colors || std::ranges::count(values, values[0]) == colors) return;
  fail(
      "with length_first, the {} values of {} would not go by colour. Give each {} times in a row.",
      colors, field, frames);
}

}  // namespace

std::unique_ptr<EncodedDataset> open_video_dataset(const proto::VideoDataParameter& config,
                                                   const ListOptions& list,
                                                   Preprocessor preprocessor, Index segments) {
  return std::make_unique<VideoDataset>(config, list, std::move(preprocessor), segments);
}

std::unique_ptr<Dataset> open_dataset(const proto::VideoDataParameter& config,
                                      Transform transform) {
  const LabelUse labels = label_use_of(transform.tops());
  auto dataset = open_video_dataset(config, list_options_of(config, labels),
                                    {std::move(transform), Colors::Bgr}, 0);
  refuse_values_by_color(config, dataset->transform()->config().mean_value(), "mean_value");
  refuse_values_by_color(config, dataset->transform()->config().std_value(), "std_value");
  return dataset;
}

}  // namespace lockstep::inline data
