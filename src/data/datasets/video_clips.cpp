#include "data/datasets/video_clips.h"

#include <fmt/printf.h>

#include <filesystem>
#include <regex>

#include "core/error.h"
#include "data/transform.h"

namespace lockstep::inline data {
namespace {

using VideoSettings = proto::VideoDataParameter;

std::string checked_pattern(const VideoSettings& config) {
  const bool is_flow = config.modality() == VideoSettings::FLOW;
  const char* const usual = is_flow ? "flow_%c_%04d.jpg" : "image_%04d.jpg";
  if (config.name_pattern().empty()) return usual;
  constexpr std::size_t kLongestPattern = 255;
  const std::regex form(
      fmt::format("{0}{1}%[0-9]{{0,2}}[diu]{0}", "([^%]|%%)*", is_flow ? "%c([^%]|%%)*" : ""));
  if (config.name_pattern().size() > kLongestPattern ||
      !std::regex_match(config.name_pattern(), form)) {
    fail("name_pattern is \"{}\", but the modality {} needs one like \"{}\".",
         config.name_pattern(), VideoSettings::Modality_Name(config.modality()), usual);
  }
  return config.name_pattern();
}

std::string example_from(const std::filesystem::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error))
    names.push_back(entry.path().filename());
  if (names.empty()) return "The folder is empty.";
  const auto [first, last] = std::ranges::minmax(names);
  return fmt::format("The folder has {}, from {} to {}.", counted(std::ssize(names), "file"), first,
                     last);
}

}  // namespace

VideoClips::VideoClips(const VideoSettings& config, const ListOptions& list)
    : config_(config),
      pattern_(checked_pattern(config)),
      new_size_(optional_size(config.new_height(), config.new_width(), "new_height and new_width")),
      step_(is_flow() ? 1 : config.step()),
      list_(config.source(), ListKind::Clips, list) {
  constexpr double kMostFrames = 4096;
  const double frames = 1.0 * config.num_segments() * config.new_length();
  if (frames < 1 || frames > kMostFrames)
    fail("num_segments times new_length must be from 1 to {}.", kMostFrames);
  if (step_ < 1 || config.new_length() % step_ != 0) fail("step must divide new_length.");
}

Clip VideoClips::operator[](Index index) const {
  const ListEntry entry = list_[index];
  return {entry.path, frame_count(entry), list_.label_of(entry)};
}

void VideoClips::require_snippet(const Clip& clip) const {
  if (clip.frames >= (config_.length_first() ? 1 : config_.new_length())) return;
  fail("{} is listed with {}, but new_length is {}. Leave the clip out.", path(clip),
       counted(clip.frames, "frame"), config_.new_length());
}

std::vector<std::string> VideoClips::files(const Clip& clip, Index number) const {
  const std::filesystem::path folder = path(clip);
  if (!is_flow()) return {folder / fmt::sprintf(pattern_, number)};
  std::vector<std::string> both;
  for (const char axis : {'x', 'y'}) both.push_back(folder / fmt::sprintf(pattern_, axis, number));
  return both;
}

std::string VideoClips::read_image(const Clip& clip, const std::string& file) const {
  std::error_code unknown;
  if (!std::filesystem::exists(file, unknown) && std::filesystem::exists(path(clip), unknown)) {
    fail("there is no file {}. {} Check the line's {}, and the name_pattern \"{}\".", file,
         example_from(path(clip)), counted(clip.frames, "frame"), pattern_);
  }
  return read_image_file(file, list_.path_remedy());
}

void VideoClips::append_image(std::string bytes, const std::string& file,
                              std::vector<LazyImage>& frames) const {
  const Colors colors = is_flow() || config_.grayscale() ? Colors::Gray : Colors::Bgr;
  const LazyImage& frame =
      frames.emplace_back(resized(lazy_encoded_image(std::move(bytes), colors, file), new_size_));
  if (frame.size == frames[0].size) return;
  fail("{} is {}x{}, unlike other frames of its clip. Set new_height and new_width.", file,
       frame.size.height, frame.size.width);
}

void VideoClips::order_channels(Sample& sample) const {
  if (!config_.length_first()) return;
  const Index length = config_.new_length() / step_;
  const Index run = sample.fields[kPixelsField].shape[0] / config_.num_segments();
  const Index depth = run / length;
  std::vector<std::byte>& pixels = sample.arrays[kPixelsField];
  std::vector<std::byte> before(run);
  for (auto segment = pixels.begin(); segment != pixels.end(); segment += run) {
    std::copy_n(segment, run, before.begin());
    for (Index channel = 0; channel < depth; ++channel) {
      for (Index i = 0; i < length; ++i)
        segment[channel * length + i] = before[i * depth + channel];
    }
  }
}

}  // namespace lockstep::inline data
