// The clips of a video list as inputs, each seen at several times and in several crops.
#include <glog/logging.h>

#include "core/error.h"
#include "core/portable.h"
#include "core/text.h"
#include "data/datasets/video_clips.h"
#include "predictor/inputs.h"

namespace lockstep::predictor {
namespace {

using ClipSettings = proto::VideoDataParameter;

// A deploy net takes one snippet, whose length shows in its channels.
ClipSettings clip_settings(const InputOptions& options, const ServedNet& net) {
  ClipSettings config = net.source().video_data_param();
  const bool has_layer = net.source().type() == "VideoData";
  const Index channels = net.declared() && net.declared()->rank() == 4 ? (*net.declared())[1] : 3;
  if (!has_layer) config.set_modality(channels % 3 == 0 ? ClipSettings::RGB : ClipSettings::FLOW);
  overlay(config, options.video);
  if (!has_layer) {
    const Index depth = config.modality() == ClipSettings::FLOW ? 2 : 3;
    if (channels % depth != 0) {
      fail("the net takes {}, but a frame of {} has {}. Check --modality.",
           counted(channels, "channel"), ClipSettings::Modality_Name(config.modality()), depth);
    }
    config.set_new_length(channels / depth);
  }
  config.set_source(options.path);
  if (options.root_folder) config.set_root_folder(*options.root_folder);
  if (options.image.size || options.image.transform.has_resize_shorter()) {
    config.clear_new_height();
    config.clear_new_width();
  }
  return config;
}

ImageOptions frame_options(ImageOptions options, const ServedNet& net, const ClipSettings& config) {
  if (net.source().type() != "VideoData" && config.modality() == ClipSettings::FLOW)
    options.transform.set_is_flow(true);
  return options;
}

class VideoInputs final : public Inputs {
 public:
  VideoInputs(const InputOptions& options, const ServedNet& net)
      : clips_(clip_settings(options, net)),
        preparation_(net, frame_options(options.image, net, clips_.config())),
        segments_(round_up(options.segments, clips_.config().num_segments())),
        groups_(std::max<Index>(segments_ / clips_.config().num_segments(), 1)) {
    preparation_.require_known_normalization();
    clips_.list().require_well_formed();
    LOG_IF(INFO, segments_ != options.segments) << fmt::format(
        "Taking {} segments, since the net takes {} at a time.", segments_, segments_ / groups_);
  }

  Index size() const override { return clips_.list().size(); }
  Index views() const override { return groups_ * preparation_.crops(); }
  std::string place(Index index) const override { return clips_.list().place(index); }
  const Preparation* preparation() const override { return &preparation_; }

  Facts facts(Index index) const override {
    const Clip clip = clips_[index];
    return {.video_path = clip.folder, .label = clip.label};
  }

  Contents load(Index index, Facts& /*facts*/) const override {
    const Clip clip = clips_[index];
    clips_.require_snippet(clip);
    Contents contents{"clip"};
    for (Index group = 0; group < groups_; ++group) {
      for (const std::string& file : files_of(clip, group))
        contents.pieces.push_back(clips_.read_image(clip, file));
    }
    return contents;
  }

  std::vector<Sample> decode(Index index, Contents contents) const override {
    const Clip clip = clips_[index];
    auto piece = contents.pieces.begin();
    std::vector<Sample> samples;
    for (Index group = 0; group < groups_; ++group) {
      std::vector<LazyImage> frames;
      for (const std::string& file : files_of(clip, group))
        clips_.append_image(std::move(*piece++), file, frames);
      for (Sample& sample : preparation_.apply(stacked(std::move(frames)))) {
        clips_.order_channels(sample);
        samples.push_back(std::move(sample));
      }
    }
    return samples;
  }

  Settings settings() const override {
    const ClipSettings& config = clips_.config();
    Settings all = preparation_.settings();
    all.erase("colors");
    all["frames"] = config.modality() == ClipSettings::FLOW
                        ? "flow"
                        : (preparation_.transform().config().rgb() ? "rgb" : "bgr");
    if (segments_ > 0) all["segments"] = std::to_string(segments_);
    if (config.has_name_pattern()) all["name_pattern"] = config.name_pattern();
    if (config.length_first()) all["length_first"] = "true";
    all["num_segments"] = std::to_string(config.num_segments());
    all["new_length"] = std::to_string(config.new_length());
    all["step"] = std::to_string(clips_.step());
    return all;
  }

 private:
  // A data layer's segments are whole frames long, which does not spread many over a short clip.
  Index start_of(const Clip& clip, Index segment) const {
    if (segments_ == 0) return clips_.middle_start(clip, segment);
    const Index starts = std::max<Index>(clip.frames - clips_.config().new_length() + 1, 1);
    return (2 * segment + 1) * starts / (2 * segments_);
  }

  // A net that takes several segments gets some from all over the clip, as it did in training.
  std::vector<std::string> files_of(const Clip& clip, Index group) const {
    std::vector<std::string> files;
    for (Index i = 0; i < clips_.config().num_segments(); ++i) {
      const Index start = start_of(clip, i * groups_ + group);
      for (Index offset = 0; offset < clips_.config().new_length(); offset += clips_.step()) {
        std::ranges::move(clips_.files(clip, std::min(start + offset + 1, clip.frames)),
                          std::back_inserter(files));
      }
    }
    return files;
  }

  VideoClips clips_;
  Preparation preparation_;
  Index segments_;  // 0 for those of the net's test.
  Index groups_;
};

}  // namespace

std::unique_ptr<Inputs> open_videos(const InputOptions& options, const ServedNet& net) {
  return std::make_unique<VideoInputs>(options, net);
}

}  // namespace lockstep::predictor
