#include "net/label_tables.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"

namespace lockstep::inline net {
namespace {

using TextLines = std::vector<std::string>;

constexpr std::size_t kMostRows = 40;  // More entries than this share their lines.
constexpr std::size_t kMostEntries = 5000;

void append_table(TextLines& lines, const TextLines& entries) {
  constexpr std::size_t kLineWidth = 116;
  constexpr std::size_t kGap = 3;
  const std::size_t shown = std::min(entries.size(), kMostEntries);
  std::size_t width = kGap;
  for (std::size_t i = 0; i < shown; ++i) width = std::max(width, entries[i].size() + kGap);
  const std::size_t across = shown > kMostRows ? std::max<std::size_t>(kLineWidth / width, 1) : 1;
  for (std::size_t i = 0; i < shown; ++i) {
    if (i % across == 0) lines.emplace_back();
    lines.back().resize(i % across * width, ' ');
    lines.back() += entries[i];
  }
  if (shown < entries.size()) lines.push_back(fmt::format("and {} more", entries.size() - shown));
}

std::string count_and_share(Index count, Index total) {
  return fmt::format("{} ({:.3g}%)", count,
                     100 * static_cast<double>(count) / static_cast<double>(total));
}

// "column 2: ", or nothing for a whole top.
std::string column_prefix(ColumnRange columns) {
  if (columns == ColumnRange()) return "";
  if (columns.end == columns.first + 1) return fmt::format("column {}: ", columns.first);
  return fmt::format("columns {} to {}: ", columns.first, columns.end - 1);
}

class ClassTable {
 public:
  ClassTable(const LabelGroup& group, const ClassNames& names)
      : group_(group),
        counts_(group.counts),
        names_(names),
        classes_(group.classes > 0 ? group.classes : std::ssize(names)) {}

  TextLines lines() const {
    const bool is_long = counts_.by_label().size() > kMostRows;
    TextLines entries;
    for (const auto& [label, count] : counts_.by_label()) {
      entries.push_back(is_long ? fmt::format("{}: {}{}", name_of(label), count, remark_on(label))
                                : fmt::format("label {}: {}{}", name_of(label),
                                              count_and_share(count, counts_.total()),
                                              remark_on(label)));
    }
    TextLines lines;
    append_table(lines, entries);
    if (const Index others = counts_.others(); others > 0)
      lines.push_back("other values: " + count_and_share(others, counts_.total()));
    if (is_long) lines.push_back(extremes());
    if (std::string line = missing_classes(); !line.empty()) lines.push_back(std::move(line));
    return lines;
  }

 private:
  std::string name_of(double label) const {
    const bool has_name = label >= 0 && label < static_cast<double>(names_.size());
    return fmt::format("{:.0f}{}", label,
                       has_name ? " (" + names_[static_cast<std::size_t>(label)] + ")" : "");
  }

  bool is_ignored(double label) const {
    return std::ranges::any_of(group_.ignored, [&](int ignored) { return ignored == label; });
  }

  const char* remark_on(double label) const {
    if (is_ignored(label)) return ", ignored";
    const bool has_output = label >= 0 && label < static_cast<double>(group_.classes);
    return group_.classes == 0 || has_output ? "" : ", out of range";
  }

  std::string extremes() const {
    std::vector<std::pair<Index, float>> by_count;
    for (const auto& [label, count] : counts_.by_label()) {
      if (!is_ignored(label)) by_count.emplace_back(count, label);
    }
    const auto [rarest, commonest] = std::ranges::minmax(by_count);
    if (rarest.first == commonest.first)
      return fmt::format("Each of these {} labels occurs {}.", by_count.size(),
                         counted(rarest.first, "time"));
    return fmt::format(
        "Of these {} labels, the rarest is {} with {}, and the commonest {} with {}.",
        by_count.size(), name_of(rarest.second), rarest.first, name_of(commonest.second),
        commonest.first);
  }

  // Classes without names are given in runs, such as "10 to 999".
  std::string missing_classes() const {
    const auto is_missing = [&](Index label) {
      return label < classes_ && counts_.count(static_cast<float>(label)) == 0 &&
             !is_ignored(static_cast<double>(label));
    };
    Index missing = 0;
    TextLines runs;
    for (Index label = 0; label < classes_; ++label) {
      if (!is_missing(label)) continue;
      const Index first = label;
      while (first >= std::ssize(names_) && is_missing(label + 1)) ++label;
      missing += label - first + 1;
      runs.push_back(name_of(static_cast<double>(first)) +
                     (label > first ? fmt::format(" to {}", label) : ""));
    }
    if (missing == 0) return "";
    if (runs.size() > kMostRows) {
      runs.resize(kMostRows);
      runs.emplace_back("and more");
    }
    return fmt::format("No sample has {} of the {} classes: {}.", missing, classes_,
                       fmt::join(runs, ", "));
  }

  const LabelGroup& group_;
  const LabelCounts& counts_;
  const ClassNames& names_;
  Index classes_;
};

// Labels that no layer scores may turn out to be measurements.
bool shows_classes(const LabelGroup& group) {
  return group.has_classes && (group.classes > 0 || group.counts.others() == 0);
}

bool has_only_zeros_and_ones(const LabelGroup& group) {
  Index known = group.counts.count(0) + group.counts.count(1);
  for (const int ignored : group.ignored) {
    if (ignored != 0 && ignored != 1) known += group.counts.count(static_cast<float>(ignored));
  }
  return known == group.counts.total();
}

std::string numbers_text(const LabelGroup& group) {
  const LabelCounts& counts = group.counts;
  if (has_only_zeros_and_ones(group))
    return counts.count(1) > 0 ? "1 in " + count_and_share(counts.count(1), counts.total())
                               : "never 1";
  if (counts.finite() == 0) return "only NaN or infinity";
  const Index infinite = counts.total() - counts.finite();
  return fmt::format("least {:g}, mean {:g}, most {:g}{}", counts.least(), counts.mean(),
                     counts.most(),
                     infinite > 0 ? fmt::format(", and {} NaN or infinite", infinite) : "");
}

}  // namespace

LabelGroup LabelGroup::of_classes(ColumnRange columns) {
  constexpr std::size_t kMostClasses = 1 << 22;
  return {.columns = columns, .counts = LabelCounts(kMostClasses), .has_classes = true};
}

// It takes two counts, besides those of the ignored labels, to tell a column of zeros and ones.
LabelGroup LabelGroup::of_numbers(ColumnRange columns, std::set<int> ignored) {
  LabelCounts counts(2 + ignored.size());
  return {.columns = columns, .counts = std::move(counts), .ignored = std::move(ignored)};
}

std::vector<std::string> label_tables(std::span<const LabelGroup> groups, const ClassNames& names) {
  TextLines lines;
  TextLines numbers;
  for (const LabelGroup& group : groups) {
    const std::string prefix = column_prefix(group.columns);
    if (!shows_classes(group)) {
      numbers.push_back(prefix + numbers_text(group));
      continue;
    }
    // The names are those of a set with one label for each sample.
    const ClassNames own_names = prefix.empty() ? names : ClassNames();
    for (const std::string& line : ClassTable(group, own_names).lines())
      lines.push_back(prefix + line);
  }
  append_table(lines, numbers);
  return lines;
}

}  // namespace lockstep::inline net
