// A data set whose samples can be read in any order, from any thread.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/handle.h"
#include "data/class_labels.h"
#include "data/sample.h"
#include "data/sample_stream.h"

namespace lockstep::inline data {

class Transform;

struct ReadRequest {
  Index index;
  RandomKey key;           // All random choices come from it.
  bool thorough = false;   // Reads all that any key could, so as to find faults.
  bool is_paired = false;  // Other sources read with this key too, and must come to the same crop.
};

class Dataset : public Interface {
 public:
  virtual Index size() const = 0;
  // Throws Error for a bad sample.
  virtual Sample read(const ReadRequest& reading) const = 0;
  // For messages: "train.txt:12".
  virtual std::string place(Index index) const = 0;
  // What reading the sample opens, if its place does not say.
  virtual std::string path(Index /*index*/) const { return ""; }

  // All values that a top has for a sample, as the net gets them but without any crop. Empty if
  // they cannot be labels. Throws Error for a bad sample.
  virtual std::vector<float> whole_top(Index /*index*/, int /*top*/) const { return {}; }
  // For a source that would not take just any crop: the key that a paired reading should have.
  virtual RandomKey preferred_key(const ReadRequest& reading) const { return reading.key; }

  // Those of the first sample, or else of another that can be read.
  virtual Fields fields() const;
  // Throws Error for faults that show without reading a sample.
  virtual void require_well_formed() const {}

  // Of a source of images, whose samples are those that this packs.
  virtual const Transform* transform() const { return nullptr; }
  virtual std::optional<Quota> quota() const { return std::nullopt; }
  // How many samples come before this one in the file. A source with a quota has sorted them.
  virtual Index listed_number(Index index) const { return index; }
  // Null, or without names, unless its classes have names.
  virtual ClassLabels* class_labels() { return nullptr; }
};

// The sample's place and its path.
std::string location_of(const Dataset& source, Index index);

// Reads a sample, with its place in front of an error.
Sample read_sample(const Dataset& source, const ReadRequest& reading);

}  // namespace lockstep::inline data
