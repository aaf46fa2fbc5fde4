// The interface of a data set: numbered samples with their metadata.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/handle.h"
#include "data/class_labels.h"
#include "data/label.h"
#include "data/sample.h"
#include "data/sample_stream.h"

namespace lockstep::inline data {

class Transform;

// What a data set knows about a sample besides its values. An empty string means unknown.
struct Metadata {
  // A negative label names no class.
  bool has_class() const { return class_of(label).value_or(-1) >= 0; }

  std::string image_path;  // As it is listed, or within its folder or shard.
  std::string video_path;
  std::string shard;
  std::string mask_path;  // Where the predictor writes the image's mask.
  std::optional<std::string> caption;
  std::optional<Label> label;
  std::string json;  // The text of the .json that is stored with it.
};

struct ReadRequest {
  Index index;
  RandomKey key;           // All random choices come from this key.
  bool thorough = false;   // Decodes everything that any key could choose, to find damaged files.
  bool is_paired = false;  // Other data sets read with this key too, and must get the same crop.
};

// Samples are numbered from 0 to size() - 1, and any number of threads may read them in any order.
// What read() returns depends only on the request, so a run can resume anywhere, and it does not
// matter which rank or thread reads a sample.
class Dataset : public AbstractBase {
 public:
  virtual Index size() const = 0;
  // Throws Error for a bad sample.
  virtual Sample read(const ReadRequest& request) const = 0;
  // The metadata that is known without reading the sample.
  virtual Metadata metadata(Index /*index*/) const { return {}; }
  // Where the sample is listed or stored, for error messages: "train.txt:12".
  virtual std::string place(Index index) const = 0;
  // The file that holds the sample, if place() does not name it.
  virtual std::string path(Index /*index*/) const { return ""; }

  // The sample's values in one of the layer's tops, normalised but not cropped, to count classes
  // with. Empty if that top cannot hold labels. Throws Error for a bad sample.
  virtual std::vector<float> whole_top(Index /*index*/, int /*top*/) const { return {}; }
  // The key that a paired read should use. A data set that rejects some crops looks for a key
  // whose crop it accepts.
  virtual RandomKey preferred_key(const ReadRequest& request) const { return request.key; }

  // The fields of the first sample or, if that is unreadable, of another one.
  virtual Fields fields() const;
  // Throws Error for faults that show without reading a sample.
  virtual void require_well_formed() const {}

  // The transform that packs the samples. Null unless they are images.
  virtual const Transform* transform() const { return nullptr; }
  // The tokens of each sample, if they are texts that passes pack.
  virtual std::span<const Index> lengths() const { return {}; }
  // Set if the first samples form a group that takes a fixed share of each batch.
  virtual std::optional<Quota> quota() const { return std::nullopt; }
  // The sample's position in its file. It differs from `index` only where a quota has sorted the
  // samples into groups.
  virtual Index listed_number(Index index) const { return index; }
  // Replaces the samples of a set that a program fills with arrays. No thread may be reading.
  virtual void assign(Tensor&& /*data*/, Tensor&& /*labels*/) {}
  // The names of the classes. Null or empty if the data set has none.
  virtual ClassLabels* class_labels() { return nullptr; }
  // The names of the label top's columns, as messages give them. Empty unless a table has the
  // labels.
  virtual std::vector<std::string> label_names() const { return {}; }
};

// The sample's place() and path(), for error messages.
std::string location_of(const Dataset& dataset, Index index);

// The samples of each class that the second top has. Bad samples are left out. Throws Error unless
// each sample has one class.
std::vector<std::vector<Index>> samples_by_class(const Dataset& dataset);

// Reads a sample, with its place in front of an error.
Sample read_sample(const Dataset& dataset, const ReadRequest& request);

}  // namespace lockstep::inline data
