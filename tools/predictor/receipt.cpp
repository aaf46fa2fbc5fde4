#include "predictor/receipt.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace lockstep::predictor {

std::optional<Receipt> Receipt::parse(std::string_view text) {
  const std::vector<std::string_view> lines = whole_lines(text);
  if (lines.empty()) return std::nullopt;
  Receipt receipt;
  try {
    const auto totals = nlohmann::json::parse(lines[0]);
    receipt.tally = {totals.at("rows"),
                     totals.at("failed"),
                     totals.at("labelled"),
                     totals.at("best_is_right"),
                     totals.at("near_is_right"),
                     totals.value("stray_labels", Index{0}),
                     totals.value("not_finite", Index{0})};
    totals.at("file_sizes").get_to(receipt.file_sizes);
    receipt.row_checksums = totals.value("row_checksums", receipt.row_checksums);
    if (totals.contains("checksums"))
      receipt.checksums = totals.at("checksums").get<std::map<Index, std::uint32_t>>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
  const Index summaries = receipt.checksums ? 0 : receipt.tally.rows;
  if (std::min(receipt.tally.rows, receipt.tally.failed) < 0 ||
      std::ssize(lines) - 1 - summaries != receipt.tally.failed)
    return std::nullopt;
  for (Index i = 1; i < std::ssize(lines); ++i)
    (i <= receipt.tally.failed ? receipt.failures : receipt.summaries) += lines[i];
  return receipt;
}

std::string Receipt::text() const {
  const nlohmann::ordered_json totals{{"rows", tally.rows},
                                      {"failed", tally.failed},
                                      {"labelled", tally.labelled},
                                      {"best_is_right", tally.best_is_right},
                                      {"near_is_right", tally.near_is_right},
                                      {"stray_labels", tally.stray_labels},
                                      {"not_finite", tally.not_finite},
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
