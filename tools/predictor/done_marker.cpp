#include "predictor/done_marker.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace lockstep::predictor {

std::optional<DoneMarker> DoneMarker::parse(std::string_view text) {
  const std::vector<std::string_view> lines = whole_lines(text);
  if (lines.empty()) return std::nullopt;
  DoneMarker marker;
  try {
    const auto totals = nlohmann::json::parse(lines[0]);
    marker.stats = {totals.at("rows"),
                    totals.at("failed"),
                    totals.at("labelled"),
                    totals.at("best_is_right"),
                    totals.at("near_is_right"),
                    totals.value("stray_labels", Index{0}),
                    totals.value("not_finite", Index{0})};
    totals.at("file_sizes").get_to(marker.file_sizes);
    marker.row_checksums = totals.value("row_checksums", marker.row_checksums);
    if (totals.contains("checksums"))
      marker.checksums = totals.at("checksums").get<std::map<Index, std::uint32_t>>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
  const Index summaries = marker.checksums ? 0 : marker.stats.rows;
  if (std::min(marker.stats.rows, marker.stats.failed) < 0 ||
      std::ssize(lines) - 1 - summaries != marker.stats.failed)
    return std::nullopt;
  for (Index i = 1; i < std::ssize(lines); ++i)
    (i <= marker.stats.failed ? marker.failures : marker.summaries) += lines[i];
  return marker;
}

std::string DoneMarker::text() const {
  const nlohmann::ordered_json totals{{"rows", stats.rows},
                                      {"failed", stats.failed},
                                      {"labelled", stats.labelled},
                                      {"best_is_right", stats.top1_correct},
                                      {"near_is_right", stats.topk_correct},
                                      {"stray_labels", stats.labels_out_of_range},
                                      {"not_finite", stats.not_finite},
                                      {"file_sizes", file_sizes},
                                      {"row_checksums", row_checksums}};
  return totals.dump() + '\n' + failures + summaries;
}

std::string summary_line(const RowSummary& summary) {
  nlohmann::ordered_json line{{"input", summary.input.words}};
  if (!summary.is_finite) line["finite"] = false;
  // A score is a string, since JSON has no NaN and no infinity.
  for (const auto& [number, score] : summary.ranking)
    line["ranking"].push_back(nlohmann::ordered_json::array({number, fmt::to_string(score)}));
  if (summary.answer) {
    line["tokens"] = summary.answer->tokens;
    line["stopped"] = summary.answer->finish_reason == FinishReason::Stop;
  }
  return line.dump() + '\n';
}

RowSummary parse_summary(std::string_view line) {
  try {
    const auto json = nlohmann::json::parse(line);
    RowSummary summary{.is_finite = json.value("finite", true)};
    json.at("input").get_to(summary.input.words);
    for (const auto& entry : json.value("ranking", nlohmann::json::array())) {
      summary.ranking.push_back(
          {entry.at(0), std::strtof(entry.at(1).get<std::string>().c_str(), nullptr)});
    }
    if (json.contains("tokens")) {
      summary.answer = {json.at("tokens"),
                        json.at("stopped") ? FinishReason::Stop : FinishReason::Length};
    }
    return summary;
  } catch (const nlohmann::json::exception&) {
    return {};
  }
}

std::vector<std::string_view> whole_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (const std::size_t length = text.find('\n') + 1) {
    lines.push_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return lines;
}

}  // namespace lockstep::predictor
