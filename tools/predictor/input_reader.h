// Reads a job's inputs from their data set, and tells a bad input from a lost disk.
#pragma once

#include <atomic>

#include "data/encoded_dataset.h"
#include "predictor/fingerprint.h"
#include "predictor/mask_paths.h"

namespace lockstep::predictor {

struct LoadedInput {
  Index index;
  Metadata metadata;
  InputFingerprint fingerprint;      // Computed from the very bytes that gave the samples.
  std::vector<Sample> samples;       // One for each view.
  std::optional<std::string> error;  // Why the input gets no row.
};

// A bad input is a result, with its error, and does not end the job. A read throws Error only if
// the inputs' disk seems to be lost. Any thread may call it.
class InputReader {
 public:
  // Throws Error if none of up to 1,000 inputs, spread over the data set, can be read. Of the
  // first few images that can, it prefers one whose shape the net takes.
  explicit InputReader(std::unique_ptr<EncodedDataset> dataset,
                       const std::function<bool(const Shape&)>& net_takes = {});

  const EncodedDataset& dataset() const { return *dataset_; }
  // The fields of that input's samples.
  const Fields& fields() const { return fields_; }
  // An input with other fields is a bad one. After this call its shape may differ, unless `check`
  // throws Error for its sample.
  void allow_shapes(std::function<void(const Sample&)> check) { check_ = std::move(check); }
  // Makes an input's index part of its fingerprint, for a job whose results depend on it.
  void fingerprint_indices() { fingerprints_indices_ = true; }
  // Starts each error with its input's place, for inputs that have no names.
  void locate_errors() { locates_errors_ = true; }
  // Gives each input's metadata the path of its mask.
  void name_masks() { mask_paths_ = mask_paths(*dataset_); }
  // Where an input is listed or stored, for error messages.
  std::string place(Index index) const;
  // A checksum of all names and listed labels. A shard's folder does not count.
  std::uint32_t names_checksum() const;

  LoadedInput read(Index index) { return load(index, true); }
  // As read(), but decodes nothing. So it gives no samples, and no error for a damaged image.
  LoadedInput identify(Index index) { return load(index, false); }

 private:
  LoadedInput load(Index index, bool decodes);
  void check_fields(const Sample& view) const;
  void require_disk() const;

  std::unique_ptr<EncodedDataset> dataset_;
  Fields fields_;
  std::function<void(const Sample&)> check_;
  bool fingerprints_indices_ = false;
  bool locates_errors_ = false;
  NameList mask_paths_;
  std::atomic<Index> last_readable_ = 0;
};

}  // namespace lockstep::predictor
