// Data sets whose samples can be read in two steps: fetching the stored bytes, and decoding them.
#pragma once

#include "data/dataset.h"
#include "data/preprocessor.h"

namespace lockstep::inline data {

// All that a sample's values depend on, besides the data set's settings.
struct EncodedSample {
  std::string kind;                 // Tells apart equal bytes that are decoded differently.
  std::vector<std::string> pieces;  // An image file, a record, a row of an array, or frames.
};

// How the samples of a data set may differ in shape.
enum class ShapeVariation {
  None,
  ImageSize,
  Length,  // They are texts, as token ids.
};

// Training calls read(). Batch inference calls load() and decode(), so that it can recognise a
// sample by its bytes, and decode only those that it has no result for.
class EncodedDataset : public Dataset {
 public:
  // Without a preprocessor, a sample is just the array that the net takes.
  explicit EncodedDataset(std::optional<Preprocessor> preprocessor)
      : preprocessor_(std::move(preprocessor)) {}

  // Fetches a sample's bytes, and adds to `metadata` what is stored with them, such as a caption.
  // Throws Error for a bad sample; `metadata` then keeps what was found so far.
  virtual EncodedSample load(Index index, Metadata& metadata) const = 0;
  // Returns the sample's views, whose label field is 0. Throws Error for a bad sample.
  virtual std::vector<Sample> decode(Index index, EncodedSample encoded) const = 0;
  // How many views decode() makes of each sample, such as its crops. Their results are averaged.
  virtual Index views() const { return preprocessor_ ? preprocessor_->crops() : 1; }
  virtual ShapeVariation variation() const {
    const bool varies = preprocessor_ && preprocessor_->keeps_whole_images() && views() == 1;
    return varies ? ShapeVariation::ImageSize : ShapeVariation::None;
  }
  // The settings that decode() depends on.
  virtual DecodeSettings settings() const {
    return preprocessor_ ? preprocessor_->settings() : DecodeSettings();
  }

  const Transform* transform() const final {
    return preprocessor_ ? &preprocessor_->transform() : nullptr;
  }

 protected:
  // Requires that there is one.
  const Preprocessor& preprocessor() const { return preprocessor_.value(); }

 private:
  std::optional<Preprocessor> preprocessor_;
};

}  // namespace lockstep::inline data
