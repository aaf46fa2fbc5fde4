#include "predictor/manifest.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/file.h"
#include "predictor/sizing.h"

namespace lockstep::predictor {
namespace {

const char* storage_name(Precision precision) {
  if (precision == Precision::Bf16) return "bf16";
  return precision == Precision::Fp16 ? "fp16" : "fp32";
}

void add_settings(nlohmann::ordered_json& json, const BlobSettings& settings,
                  const RowFormat& format) {
  json["preprocessing"] = settings.preprocessing;
  json["sample"] = settings.sample.extents();
  for (const Column& column : format.columns()) {
    json["blobs"].push_back(
        {{"name", column.blob}, {"folder", column.folder}, {"shape", column.shape.extents()}});
  }
  if (const std::optional<Size>& window = format.options().mask_window)
    json["mask_window"] = {window->height, window->width};
  json["normalize"] = format.options().normalize;
  json["half"] = format.options().half;
  json["top_k"] = format.top_k();
  std::uint32_t labels = 0;
  for (const std::string& name : format.class_names())
    labels = extend_checksum(labels, name + '\n');
  json["labels"] = checksum_text(labels);
}

void add_settings(nlohmann::ordered_json& json, const AnswerSettings& settings,
                  const RowFormat& /*format*/) {
  const Sampling& sampling = settings.request.sampling;
  json["max_new_tokens"] = settings.request.max_new_tokens;
  json["end_tokens"] = settings.request.end_tokens;
  json["repetition_penalty"] = shortest(sampling.repetition_penalty);
  json["temperature"] = shortest(sampling.temperature);
  json["top_k"] = sampling.top_k;
  json["top_p"] = shortest(sampling.top_p);
  json["min_p"] = shortest(sampling.min_p);
  json["seed"] = sampling.seed;
}

bool has_usual_part_size(const nlohmann::json& manifest, const RowFormat& format) {
  try {
    const Index inputs = manifest.at("inputs").at("count");
    return manifest.at("part_size") ==
           (format.has_answers() ? prompts_per_part(inputs) : usual_part_size(inputs));
  } catch (const nlohmann::json::exception&) {
    return false;
  }
}

nlohmann::json read_manifest(const std::string& file) {
  constexpr Index kLargestManifest = 1 << 24;
  return nlohmann::json::parse(read_file(file, "manifest", kLargestManifest), nullptr, false);
}

}  // namespace

std::string Manifest::text() const {
  nlohmann::ordered_json json{{"format", kFolderFormat}};
  json["inputs"] = {{"count", inputs}, {"names", checksum_text(names)}};
  json["weights"] = checksum_text(weights);
  // An adapter also changes the net, so it comes first, and a refusal names it.
  if (const auto* const answers = std::get_if<AnswerSettings>(&settings))
    json["adapter"] = answers->adapter ? checksum_text(*answers->adapter) : "none";
  json["net"] = checksum_text(net);
  json["precision"] = storage_name(precision);
  std::visit([&](const auto& own) { add_settings(json, own, format); }, settings);
  json["part_size"] = part_size;
  return json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + '\n';
}

int Manifest::require_in(const std::string& file) const {
  nlohmann::json stored = read_manifest(file);
  if (!stored.is_object() || !stored["format"].is_number_integer())
    fail("{} is damaged, or is not predictor's. Choose another --output.", file);
  if (stored["format"] > kFolderFormat) {
    fail("{} has format {}, and this Lockstep knows only up to {}. Use a later one.", file,
         stored["format"].dump(), kFolderFormat);
  }
  const auto own = nlohmann::ordered_json::parse(text());
  const auto* const blobs = std::get_if<BlobSettings>(&settings);
  for (auto entry = own.begin(); entry != own.end(); ++entry) {
    if (entry.key() == "format" || entry.key() == "inputs") continue;
    if (entry.key() == "sample" && blobs != nullptr && blobs->shapes_vary) continue;
    if (entry.key() == "part_size" && has_usual_part_size(own, format) &&
        has_usual_part_size(stored, format))
      continue;
    const nlohmann::json wanted = nlohmann::json::parse(entry->dump());
    if (stored[entry.key()] == wanted) continue;
    fail(
        "{}: the folder was made with other {}: {} there, and {} here. Repeat the first command, "
        "or choose another --output.",
        file, entry.key() == "weights" ? entry.key() : "settings of " + entry.key(),
        stored[entry.key()].dump(), wanted.dump());
  }
  return stored["format"];
}

Index stored_part_count(const std::string& file) {
  const nlohmann::json stored = read_manifest(file);
  return divide_up(stored.value(nlohmann::json::json_pointer("/inputs/count"), Index{0}),
                   std::max(stored.value("part_size", Index{1}), Index{1}));
}

}  // namespace lockstep::predictor
