// VideoData: a few frames from each segment of a clip.
#include <algorithm>

#include "core/error.h"
#include "data/datasets/open_dataset.h"
#include "data/datasets/video_clips.h"

namespace lockstep::inline data {
namespace {

class VideoSource final : public ImageSource {
 public:
  VideoSource(const proto::VideoDataParameter& config, Transform own)
      : ImageSource(std::move(own)), clips_(config) {
    if (config.length_first() && config.new_length() > clips_.step()) {
      refuse_values_by_color(transform()->config().mean_value(), "mean_value");
      refuse_values_by_color(transform()->config().std_value(), "std_value");
    }
  }

  Index size() const override { return clips_.list().size(); }
  std::string place(Index index) const override { return clips_.list().place(index); }
  std::string path(Index index) const override { return clips_.path(clips_[index]); }

  void require_well_formed() const override {
    clips_.list().require_well_formed();
    require_exact_labels([&](Index index) { return clips_[index].label; });
  }

  Sample read(const ReadRequest& reading) const override {
    const Clip clip = clips_[reading.index];
    clips_.require_snippet(clip);
    if (reading.thorough) decode_all(clip);
    std::vector<LazyImage> frames;
    Rng rng(reading.key.with("frames"));
    for (const Index number : frame_numbers(clip, rng)) clips_.append_frame(clip, number, frames);
    const Tensor label(Shape{1, 1, 1}, transform()->label(clip.label));
    Sample sample = transform()->apply(stacked(std::move(frames)), label, reading.key);
    clips_.order_channels(sample);
    return sample;
  }

  std::vector<float> whole_top(Index index, int top) const override {
    if (top != kLabelField) return {};
    return {transform()->label(clips_[index].label)};
  }

 private:
  // A short list repeats over the channels, among which length_first has a colour's frames in a
  // row.
  void refuse_values_by_color(const google::protobuf::RepeatedField<float>& values,
                              std::string_view field) const {
    const proto::VideoDataParameter& config = clips_.config();
    const bool is_flow = config.modality() == proto::VideoDataParameter::FLOW;
    const int colors = is_flow ? 2 : config.grayscale() ? 1 : 3;
    if (values.size() != colors || std::ranges::count(values, values[0]) == colors) return;
    fail(
        "with length_first, the {} values of {} would not go by colour. Give each {} times in a "
        "row.",
        colors, field, config.new_length() / clips_.step());
  }

  Index segment_start(const Clip& clip, Index segment, Rng& rng) const {
    if (!transform()->training()) return clips_.middle_start(clip, segment);
    const proto::VideoDataParameter& config = clips_.config();
    const Index duration = clip.frames / config.num_segments();
    const Index room = duration - config.new_length() + 1;
    if (room < 1) return config.length_first() ? segment * duration : 0;
    return segment * duration + rng.below(room);
  }

  std::vector<Index> frame_numbers(const Clip& clip, Rng& rng) const {
    const proto::VideoDataParameter& config = clips_.config();
    const bool jitters = config.rand_step() && transform()->training();
    const Index step = clips_.step();
    std::vector<Index> numbers;
    for (Index segment = 0; segment < config.num_segments(); ++segment) {
      const Index start = segment_start(clip, segment, rng);
      for (Index i = 0; i < config.new_length(); i += step)
        numbers.push_back(std::min(start + i + 1 + (jitters ? rng.below(step) : 0), clip.frames));
    }
    return numbers;
  }

  void decode_all(const Clip& clip) const {
    std::vector<LazyImage> frames;  // The first stays, to compare sizes with.
    for (Index number = 1; number <= clip.frames; ++number) {
      const std::size_t known = frames.size();
      clips_.append_frame(clip, number, frames);
      for (const LazyImage& frame : std::span(frames).subspan(known)) frame.whole();
      frames.resize(1);
    }
  }

  VideoClips clips_;
};

}  // namespace

SourcePointer open_dataset(const proto::VideoDataParameter& config, Transform transform) {
  return std::make_unique<VideoSource>(config, std::move(transform));
}

}  // namespace lockstep::inline data
