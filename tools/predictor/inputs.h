// What a batch job runs over. Each input gives a row of results, or a line among the failures.
#pragma once

#include "core/handle.h"
#include "predictor/fingerprint.h"
#include "predictor/preparation.h"

namespace lockstep::predictor {

struct InputOptions {
  std::string path;
  std::optional<std::string> root_folder;  // Of a list's paths.
  std::string weights;                     // They may know the labels of named classes.
  ImageOptions image;
  int segments = 0;                 // Of a clip. 0 stands for the net's.
  proto::VideoDataParameter video;  // Laid over the net's.
};

// What the metadata tells of an input. Empty texts are left out.
struct Facts {
  // A negative label names no class.
  bool has_class() const { return label.value_or(-1) >= 0; }

  std::string image_path;
  std::string video_path;
  std::string shard;
  std::optional<std::string> caption;
  std::optional<int> label;
};

// All that an input's samples depend on, besides the job's settings.
struct Contents {
  Fingerprint fingerprint() const;

  std::string kind;                 // Keeps apart equal bytes that are decoded differently.
  std::vector<std::string> pieces;  // An image file, a record, a row of an array, or frames.
};

// Any thread may call it.
class Inputs : public Interface {
 public:
  virtual Index size() const = 0;
  // How many samples an input has. Their results are averaged.
  virtual Index views() const { return 1; }
  // For messages: "val.txt:12".
  virtual std::string place(Index index) const = 0;
  // Those that are known without reading it.
  virtual Facts facts(Index /*index*/) const { return {}; }

  // These two throw Error for a bad input. The first adds the facts that it finds.
  virtual Contents load(Index index, Facts& facts) const = 0;
  virtual std::vector<Sample> decode(Index index, Contents contents) const = 0;

  // Null if a sample is just the array that the net takes.
  virtual const Preparation* preparation() const = 0;
  virtual Settings settings() const {
    return preparation() != nullptr ? preparation()->settings() : Settings();
  }
};

// Throws Error if there are none.
std::unique_ptr<Inputs> open_inputs(const InputOptions& options, const ServedNet& net, int threads);

struct ReadableInput {
  Index index = 0;
  Fields fields;  // Of its samples. All others must have the same.
};

// Throws Error if there seems to be none.
ReadableInput find_readable_input(const Inputs& inputs);
// Of all names and listed labels. A shard's folder does not count.
std::uint32_t names_checksum(const Inputs& inputs);

// The kinds that open_inputs chooses from.
std::unique_ptr<Inputs> open_images(const InputOptions& options, const ServedNet& net, int threads);
std::unique_ptr<Inputs> open_videos(const InputOptions& options, const ServedNet& net);
std::unique_ptr<Inputs> open_records(const InputOptions& options, const ServedNet& net);
std::unique_ptr<Inputs> open_array(const InputOptions& options, const ServedNet& net);

}  // namespace lockstep::predictor
