#include "predictor/input_reader.h"

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/progress_tracker.h"
#include "io/file.h"

namespace lockstep::predictor {
namespace {

std::string label_text(const std::optional<Label>& label) {
  if (!label) return "";
  return std::visit([](const auto& value) { return fmt::format("{}", value); }, *label);
}

}  // namespace

InputReader::InputReader(std::unique_ptr<EncodedDataset> dataset,
                         const std::function<bool(const Shape&)>& net_takes)
    : dataset_(std::move(dataset)) {
  constexpr int kMostShapes = 16;
  const bool is_cheap = dataset_->variation() == ShapeVariation::Length;  // Lines of token ids.
  const Index tries = is_cheap ? dataset_->size() : std::min<Index>(dataset_->size(), 1000);
  std::string first_problem;
  for (Index i = 0, shapes = 0; i < tries && shapes < kMostShapes; ++i) {
    const Index index = i * dataset_->size() / tries;
    try {
      Metadata unused;
      const Fields own = dataset_->decode(index, dataset_->load(index, unused)).front().fields;
      const bool suits =
          dataset_->variation() != ShapeVariation::ImageSize || net_takes(own[0].shape);
      if (suits || shapes++ == 0) fields_ = own;
      last_readable_ = index;
      if (suits) return;
    } catch (const Error& error) {
      if (i == 0) first_problem = fmt::format("{}: {}", place(index), error.what());
    }
  }
  if (fields_.empty())
    fail("no input can be read, of {} tried. The first: {}", tries, first_problem);
}

// A shard holds many inputs, so its name alone does not identify one.
std::string InputReader::place(Index index) const {
  const bool is_in_shard = !dataset_->metadata(index).shard.empty();
  return is_in_shard ? location_of(*dataset_, index) : dataset_->place(index);
}

std::uint32_t InputReader::names_checksum() const {
  std::uint32_t checksum = 0;
  for (Index i = 0; i < dataset_->size(); ++i) {
    const Metadata metadata = dataset_->metadata(i);
    const std::string shard = metadata.shard.substr(metadata.shard.rfind('/') + 1);
    checksum =
        extend_checksum(checksum, fmt::format("{}\n{}{}\n{}\n", shard, metadata.image_path,
                                              metadata.video_path, label_text(metadata.label)));
  }
  return checksum;
}

LoadedInput InputReader::load(Index index, bool decodes) {
  const std::string location = place(index);
  const BlockingScope wait(WaitReason::Sample, location);
  LoadedInput input{index, dataset_->metadata(index)};
  if (mask_paths_.size() > 0) input.metadata.mask_path = mask_paths_[index];
  try {
    EncodedSample encoded = dataset_->load(index, input.metadata);
    if (fingerprints_indices_) encoded.kind += fmt::format(" at {}", index);
    input.fingerprint = fingerprint_of(encoded);
    if (decodes) input.samples = dataset_->decode(index, std::move(encoded));
    for (const Sample& view : input.samples) check_fields(view);
    last_readable_ = index;
  } catch (const Error& error) {
    require_disk();
    input.samples.clear();
    input.error = (locates_errors_ ? location + ": " : "") + error.what();
  }
  return input;
}

void InputReader::check_fields(const Sample& view) const {
  const Field& own = view.fields[0];
  if (check_ && own.type == fields_[0].type) return check_(view);
  if (view.fields == fields_) return;
  fail("it is {}, unlike the first input, which is {}. Give --resize and --crop_size.", own.shape,
       fields_[0].shape);
}

// Reads the last good input again. Without this check, a job whose disk is lost would list all
// remaining inputs as bad ones, and end as if it were complete.
void InputReader::require_disk() const {
  const Index index = last_readable_;
  try {
    Metadata unused;
    dataset_->load(index, unused);
  } catch (const Error& error) {
    fail(
        "{} could be read before, but no longer: {} Check the inputs' disk. The finished parts "
        "stay, and the same command does the rest.",
        place(index), error.what());
  }
}

}  // namespace lockstep::predictor
