#include "predictor/inputs.h"

#include "core/error.h"
#include "core/text.h"
#include "io/file.h"

namespace lockstep::predictor {

Fingerprint Contents::fingerprint() const {
  Fingerprint all = extend_fingerprint({}, kind);
  for (const std::string& piece : pieces) all = extend_fingerprint(all, piece);
  return all;
}

std::unique_ptr<Inputs> open_inputs(const InputOptions& options, const ServedNet& net,
                                    int threads) {
  const std::filesystem::path path = options.path;
  std::error_code unknown;
  const std::string extension = lower_case(path.extension());
  const bool asks_for_video = options.segments > 0 || options.video.ByteSizeLong() > 0;
  if (extension == ".npz") fail("{} is an archive. Write one array with numpy.save.", options.path);
  if (!asks_for_video) {
    if (extension == ".npy") return open_array(options, net);
    if (exists(path / "data.mdb", unknown) || exists(path / "CURRENT", unknown))
      return open_records(options, net);
    if (net.source().type() != "VideoData") return open_images(options, net, threads);
  }
  if (is_directory(path, unknown))
    fail("{} is a folder. Clips need a list, with lines of \"folder frames label\".", options.path);
  return open_videos(options, net);
}

ReadableInput find_readable_input(const Inputs& inputs) {
  const Index tries = std::min<Index>(inputs.size(), 1000);
  std::string first_problem;
  for (Index i = 0; i < tries; ++i) {
    const Index index = i * inputs.size() / tries;
    try {
      Facts facts;
      return {index, inputs.decode(index, inputs.load(index, facts)).front().fields};
    } catch (const Error& error) {
      if (i == 0) first_problem = fmt::format("{}: {}", inputs.place(index), error.what());
    }
  }
  fail("no input can be read, of {} tried. The first: {}", tries, first_problem);
}

std::uint32_t names_checksum(const Inputs& inputs) {
  std::uint32_t checksum = 0;
  for (Index i = 0; i < inputs.size(); ++i) {
    const Facts facts = inputs.facts(i);
    const std::string shard = facts.shard.substr(facts.shard.rfind('/') + 1);
    checksum = extend_checksum(
        checksum, fmt::format("{}\n{}{}\n{}\n", shard, facts.image_path, facts.video_path,
                              facts.label ? std::to_string(*facts.label) : ""));
  }
  return checksum;
}

}  // namespace lockstep::predictor
