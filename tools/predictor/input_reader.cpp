#include "predictor/input_reader.h"

#include "core/error.h"
#include "core/progress_tracker.h"

namespace lockstep::predictor {

Input InputReader::load(Index index, bool decodes) {
  const std::string place = inputs_.place(index);
  const BlockingScope wait(WaitReason::Sample, place);
  Input input{index, inputs_.facts(index)};
  try {
    Contents contents = inputs_.load(index, input.facts);
    input.fingerprint = contents.fingerprint();
    if (decodes) input.samples = inputs_.decode(index, std::move(contents));
    for (const Sample& view : input.samples) {
      if (view.fields == fields_) continue;
      fail("it is {}, unlike the first input, which is {}. Give --resize and --crop_size.",
           view.fields[0].shape, fields_[0].shape);
    }
    last_readable_ = index;
  } catch (const Error& error) {
    require_disk();
    input.samples.clear();
    input.error = error.what();
  }
  return input;
}

// Otherwise all inputs that are left on a lost disk would be listed as bad ones, and the job done.
void InputReader::require_disk() const {
  const Index index = last_readable_;
  try {
    Facts unused;
    inputs_.load(index, unused);
  } catch (const Error& error) {
    fail(
        "{} could be read before, but no longer: {} Check the inputs' disk. The finished parts "
        "stay, and the same command does the rest.",
        inputs_.place(index), error.what());
  }
}

}  // namespace lockstep::predictor
