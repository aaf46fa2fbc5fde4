#include "predictor/rows.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/error.h"
#include "formats/json_numbers.h"
#include "kernels/typed_pointer.h"

namespace lockstep::predictor {
namespace {

using Line = nlohmann::ordered_json;

std::string text_of(const Line& line,
                    Line::error_handler_t for_bad_bytes = Line::error_handler_t::replace) {
  return line.dump(-1, ' ', false, for_bad_bytes);
}

// JSON has no way to spell bytes that are not UTF-8, so such a name is also given in hexadecimal.
void add_name(Line& line, const std::string& key, const std::string& name) {
  if (name.empty()) return;
  line[key] = name;
  if (text_of(name) == text_of(name, Line::error_handler_t::ignore)) return;
  std::string digits;
  for (const unsigned char byte : name) digits += fmt::format("{:02x}", byte);
  line[key + "_hex"] = digits;
}

Line json_of(const Label& label) {
  if (const std::optional<int> number = class_of(label)) return *number;
  Line targets;
  for (const float target : std::get<std::vector<float>>(label))
    targets.push_back(shortest(target));
  return targets.size() == 1 ? targets[0] : targets;
}

// The parser takes quadratic time for an object's fields, and writing takes stack for each level.
Line parse_within_limits(const std::string& json) {
  constexpr std::size_t kMostBytes = 1 << 20;
  constexpr int kMostFields = 10'000;
  constexpr int kDeepest = 64;
  int fields = 0;
  bool fits = json.size() <= kMostBytes;
  const auto keep = [&](int depth, Line::parse_event_t event, Line& /*value*/) {
    if (event == Line::parse_event_t::key) ++fields;
    return fits &= fields <= kMostFields && depth <= kDeepest;
  };
  Line parsed = fits ? Line::parse(quote_long_integers(json), keep, false) : Line();
  return fits ? parsed : Line();
}

// Adds the fields of a stored JSON object. One whose name the line needs for a value of its own
// gets the prefix "json_". Anything that cannot be parsed as an object is passed on as text.
void add_stored_fields(Line& line, const std::string& json) {
  const Line fields = parse_within_limits(json);
  if (!fields.is_object()) {
    line["json"] = json;
    return;
  }
  for (const auto& [own_name, value] : fields.items()) {
    std::string name = own_name;
    if (name == "top_k" || name == "error") name.insert(0, "json_");
    while (line.contains(name) && line[name] != value) name.insert(0, "json_");
    line[name] = value;
  }
}

Line answer_fields(const std::optional<Answer>& answer, const Detokenizer& detokenize) {
  if (!answer) return Line::object();
  return {{"text", detokenize(answer->tokens)},
          {"token_ids", answer->tokens},
          {"finish_reason", answer->finish_reason == FinishReason::Stop ? "stop" : "length"}};
}

Line line_of(Index index, const Metadata& metadata, const Line& results = Line::object()) {
  Line line{{"index", index}};
  line.update(results);
  add_name(line, "image_path", metadata.image_path);
  add_name(line, "video_path", metadata.video_path);
  add_name(line, "shard", metadata.shard);
  add_name(line, "mask_path", metadata.mask_path);
  if (metadata.caption) line["caption"] = *metadata.caption;
  if (metadata.label) line["label"] = json_of(*metadata.label);
  if (!metadata.json.empty()) add_stored_fields(line, metadata.json);
  return line;
}

// Returns the best class first. A tie goes to the lower class, and NaN ranks last.
std::vector<Index> best_classes(std::span<const float> scores, Index count) {
  std::vector<Index> classes(scores.size());
  std::iota(classes.begin(), classes.end(), 0);
  count = std::min(count, std::ssize(classes));
  std::ranges::partial_sort(classes, classes.begin() + count, {}, [&](Index i) {
    return std::pair{std::isnan(scores[i]) ? INFINITY : -scores[i], i};
  });
  classes.resize(count);
  return classes;
}

bool is_finite_row(std::span<const float> row) {
  return std::ranges::all_of(row, [](float value) { return std::isfinite(value); });
}

}  // namespace

double shortest(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

Stats& Stats::operator+=(const Stats& other) {
  rows += other.rows;
  failed += other.failed;
  labelled += other.labelled;
  top1_correct += other.top1_correct;
  topk_correct += other.topk_correct;
  labels_out_of_range += other.labels_out_of_range;
  not_finite += other.not_finite;
  return *this;
}

RowFormat::RowFormat(std::vector<Column> columns, const std::string& scores,
                     const RowOptions& options)
    : columns_(std::move(columns)),
      scores_(std::ranges::find(columns_, scores, &Column::blob) - columns_.begin()),
      options_(options) {
  const Index classes = columns_[scores_].shape.count();
  top_k_ = options.top_k.value_or(class_names().empty() ? 0 : std::min(kUsualTopK, classes));
  if (top_k_ > classes)
    fail("--top_k is {}, but \"{}\" has {}.", top_k_, scores, counted(classes, "score"));
  if (!class_names().empty() && std::ssize(class_names()) != classes) {
    fail("{} has {}, but \"{}\" has {}. Give each class a line, in their order.", options.labels,
         counted(std::ssize(class_names()), "name"), scores, counted(classes, "score"));
  }
}

void RowFormat::add_values(std::string& bytes, std::span<const float> values,
                           const Column& column) const {
  std::vector<float> unit;
  if (options_.normalize) {
    double squares = 0;
    for (const double value : values) squares += value * value;
    const double factor = squares == 0 ? 1 : 1 / std::sqrt(squares);
    for (const double value : values) unit.push_back(static_cast<float>(value * factor));
    values = unit;
  }
  if (!options_.half) {
    bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    return;
  }
  std::vector<std::uint16_t> halves;
  halves.reserve(values.size());
  for (const float value : values) {
    halves.push_back(Float16::narrow(value));
    if (std::isinf(Float16::widen(halves.back())) && !std::isinf(value)) {
      fail("\"{}\" holds {}, which is too large for float16. Add --normalize, or leave out --half.",
           column.blob, value);
    }
  }
  bytes.append(reinterpret_cast<const char*>(halves.data()), std::span(halves).size_bytes());
}

Row RowFormat::make_row(const LoadedInput& input,
                        std::span<const std::span<const float>> values) const {
  Row row{.summary = {input.fingerprint, std::ranges::all_of(values, is_finite_row)}};
  for (std::size_t i = 0; i < columns_.size(); ++i)
    add_values(row.arrays.emplace_back(), values[i], columns_[i]);
  if (!needs_ranking(input.metadata)) return row;
  for (const Index number : best_classes(values[scores_], ranking_length()))
    row.summary.ranking.push_back({number, values[scores_][number]});
  return row;
}

void RowFormat::add_row(Rows& rows, Index index, const Metadata& metadata, Row row) const {
  rows.arrays.resize(columns_.size());
  for (std::size_t i = 0; i < columns_.size(); ++i) rows.arrays[i] += row.arrays[i];
  if (has_masks()) rows.masks[metadata.mask_path] = std::move(row.mask);
  ++rows.stats.rows;
  if (!row.summary.is_finite) ++rows.stats.not_finite;
  // The row may come from a run in which its input had a label.
  if (!needs_ranking(metadata)) row.summary.ranking.clear();
  const RowSummary& summary = rows.summaries.emplace_back(std::move(row.summary));
  const std::span<const ClassScore> best = summary.ranking;

  Line line = line_of(index, metadata, answer_fields(summary.answer, detokenize_));
  for (const auto& [number, score] : best.first(top_k_)) {
    Line entry{{"class", number}};
    if (!class_names().empty()) entry["name"] = class_names().at(number);
    entry["score"] = shortest(score);
    line["top_k"].push_back(std::move(entry));
  }
  rows.metadata += text_of(line) + '\n';

  const int label = options_.numbered.label(class_of(metadata.label).value_or(-1));
  if (label < 0 || label == options_.ignored_label) return;
  ++rows.stats.labelled;
  if (label >= scores().shape.count()) ++rows.stats.labels_out_of_range;
  if (std::isnan(best[0].score)) return;
  rows.stats.top1_correct += best[0].number == label ? 1 : 0;
  rows.stats.topk_correct += std::ranges::count(best, label, &ClassScore::number);
}

void RowFormat::add_failure(Rows& rows, Index index, const Metadata& metadata,
                            const std::string& problem) {
  rows.failures += failure_line(index, metadata, problem);
  ++rows.stats.failed;
}

bool RowFormat::matches(std::string_view line, Index index, const Metadata& metadata,
                        const RowSummary& summary) const {
  std::string start = text_of(line_of(index, metadata, answer_fields(summary.answer, detokenize_)));
  start.pop_back();  // The closing brace.
  return line == start + "}\n" || line.starts_with(start + R"(,"top_k":)");
}

std::string failure_line(Index index, const Metadata& metadata, const std::string& problem) {
  Line line = line_of(index, metadata);
  if (!metadata.mask_path.empty()) line.erase("mask_path");
  line["error"] = problem;
  return text_of(line) + '\n';
}

std::string mask_path_in(std::string_view line) {
  const Line fields = Line::parse(line, nullptr, false);
  const Line path = fields.is_object() ? fields.value("mask_path", Line()) : Line();
  return path.is_string() && is_mask_path(path.get<std::string>()) ? path.get<std::string>() : "";
}

Index index_in(std::string_view line) {
  constexpr std::string_view kStart = R"({"index":)";
  Index index = -1;
  if (line.starts_with(kStart))
    std::from_chars(line.data() + kStart.size(), line.data() + line.size(), index);
  return index;
}

}  // namespace lockstep::predictor
