// The clips of a video list, each of which is a folder of numbered images.
#pragma once

#include "data/lazy_image.h"
#include "data/lists/sample_list.h"
#include "data/sample.h"
#include "proto/sources.pb.h"

namespace lockstep::inline data {

struct Clip {
  std::string folder;  // As it is listed.
  Index frames;
  std::optional<Label> label;
};

class VideoClips {
 public:
  // Throws Error for settings that are out of range.
  VideoClips(const proto::VideoDataParameter& config, const ListOptions& list);

  const proto::VideoDataParameter& config() const { return config_; }
  const SampleList& list() const { return list_; }
  ClassLabels* class_labels() { return list_.class_labels(); }
  // The distance between the frames of a snippet.
  Index step() const { return step_; }

  // Throws Error for a malformed line.
  Clip operator[](Index index) const;
  std::string path(const Clip& clip) const { return list_.locate(clip.folder); }
  // Throws Error if the clip is too short for one snippet.
  void require_snippet(const Clip& clip) const;

  // The image files of a frame: one, or two for optical flow. Frames count from 1.
  std::vector<std::string> files(const Clip& clip, Index number) const;
  // Returns the bytes of one of those files.
  std::string read_image(const Clip& clip, const std::string& file) const;
  // Opens those bytes as an image. Throws Error unless it has the size of the other `frames`.
  void append_image(std::string bytes, const std::string& file,
                    std::vector<LazyImage>& frames) const;
  // With length_first, turns each segment from frames of channels to channels of frames.
  void order_channels(Sample& sample) const;

 private:
  bool is_flow() const { return config_.modality() == proto::VideoDataParameter::FLOW; }

  proto::VideoDataParameter config_;
  std::string pattern_;
  Size new_size_;
  Index step_;
  SampleList list_;
};

}  // namespace lockstep::inline data
