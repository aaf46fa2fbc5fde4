#include "predictor/rows.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/error.h"
#include "formats/list_file.h"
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

Line line_of(Index index, const Metadata& metadata) {
  Line line{{"index", index}};
  add_name(line, "image_path", metadata.image_path);
  add_name(line, "video_path", metadata.video_path);
  add_name(line, "shard", metadata.shard);
  if (metadata.caption) line["caption"] = *metadata.caption;
  if (metadata.label) line["label"] = *metadata.label;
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

// The double that prints with the float's shortest digits: 0.1, and not 0.10000000149.
double shortest(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

}  // namespace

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
  top_k_ = options.top_k.value_or(options.labels.empty() ? 0 : std::min(kUsualTopK, classes));
  if (top_k_ > classes)
    fail("--top_k is {}, but \"{}\" has {}.", top_k_, scores, counted(classes, "score"));
  if (options.labels.empty()) return;
  const ListFile names(options.labels, "list of class names");
  if (names.size() != classes) {
    fail("{} has {}, but \"{}\" has {}. Give each class a line, in their order.", options.labels,
         counted(names.size(), "name"), scores, counted(classes, "score"));
  }
  for (Index i = 0; i < classes; ++i) class_names_.push_back(names[i]);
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
  ++rows.stats.rows;
  if (!row.summary.is_finite) ++rows.stats.not_finite;
  // The row may come from a run in which its input had a label.
  if (!needs_ranking(metadata)) row.summary.ranking.clear();
  const std::span<const ClassScore> best =
      rows.summaries.emplace_back(std::move(row.summary)).ranking;

  Line line = line_of(index, metadata);
  for (const auto& [number, score] : best.first(top_k_)) {
    Line entry{{"class", number}};
    if (!class_names_.empty()) entry["name"] = class_names_.at(number);
    entry["score"] = shortest(score);
    line["top_k"].push_back(std::move(entry));
  }
  rows.metadata += text_of(line) + '\n';

  if (!metadata.has_class() || metadata.label == options_.ignored_label) return;
  ++rows.stats.labelled;
  if (*metadata.label >= scores().shape.count()) ++rows.stats.labels_out_of_range;
  if (std::isnan(best[0].score)) return;
  rows.stats.top1_correct += best[0].number == *metadata.label ? 1 : 0;
  rows.stats.topk_correct += std::ranges::count(best, *metadata.label, &ClassScore::number);
}

void RowFormat::add_failure(Rows& rows, Index index, const Metadata& metadata,
                            const std::string& problem) {
  rows.failures += failure_line(index, metadata, problem);
  ++rows.stats.failed;
}

std::string failure_line(Index index, const Metadata& metadata, const std::string& problem) {
  Line line = line_of(index, metadata);
  line["error"] = problem;
  return text_of(line) + '\n';
}

bool has_metadata(std::string_view line, Index index, const Metadata& metadata) {
  std::string start = text_of(line_of(index, metadata));
  start.pop_back();  // The closing brace.
  return line == start + "}\n" || line.starts_with(start + R"(,"top_k":)");
}

Index index_in(std::string_view line) {
  constexpr std::string_view kStart = R"({"index":)";
  Index index = -1;
  if (line.starts_with(kStart))
    std::from_chars(line.data() + kStart.size(), line.data() + line.size(), index);
  return index;
}

}  // namespace lockstep::predictor
