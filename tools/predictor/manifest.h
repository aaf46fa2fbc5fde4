// What an output folder was made from, so that only the same job adds to it.
#pragma once

#include <variant>

#include "predictor/rows.h"

namespace lockstep::predictor {

// Later releases must read and resume the folders of each format there has been.
inline constexpr int kFolderFormat = 2;

// What a net's blobs depend on, besides the net, its weights and the RowFormat.
struct BlobSettings {
  Shape sample;
  DecodeSettings preprocessing;
  bool shapes_vary;  // If so, `sample` is only an example.
};

// What a language model's answers depend on, besides the net and its weights.
struct AnswerSettings {
  std::optional<std::uint32_t> adapter = {};
  Request request;  // Its prompt and its index play no part.
};

// The manifest leaves out the batch size, the devices and the ranks: they change only the rounding.
struct Manifest {
  std::string text() const;
  // Compares this manifest with a stored one, and returns the stored format. Throws Error unless
  // the stored rows suit this job: only the inputs may differ, and a part size that follows their
  // number.
  int require_in(const std::string& file) const;

  Index inputs;
  std::uint32_t names;
  std::uint32_t net;
  std::uint32_t weights;
  Precision precision;
  std::variant<BlobSettings, AnswerSettings> settings;
  const RowFormat& format;
  Index part_size;
};

// How many parts the job that wrote this manifest has.
Index stored_part_count(const std::string& file);

}  // namespace lockstep::predictor
