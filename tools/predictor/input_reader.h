// Reads a job's inputs, and tells a bad input from a lost disk.
#pragma once

#include <atomic>

#include "predictor/inputs.h"

namespace lockstep::predictor {

struct Input {
  Index index;
  Facts facts;
  Fingerprint fingerprint;           // Of the very bytes that gave the samples.
  std::vector<Sample> samples;       // One for each view.
  std::optional<std::string> error;  // Why it gets no row.
};

// Any thread may call it. A call throws Error only if the inputs' disk seems to be lost.
class InputReader {
 public:
  InputReader(const Inputs& inputs, const ReadableInput& first)
      : inputs_(inputs), fields_(first.fields), last_readable_(first.index) {}

  const Inputs& inputs() const { return inputs_; }

  Input read(Index index) { return load(index, true); }
  // Decodes nothing, so it gives no samples, and no error for a damaged image.
  Input identify(Index index) { return load(index, false); }

 private:
  Input load(Index index, bool decodes);
  void require_disk() const;

  const Inputs& inputs_;
  Fields fields_;
  std::atomic<Index> last_readable_;
};

}  // namespace lockstep::predictor
