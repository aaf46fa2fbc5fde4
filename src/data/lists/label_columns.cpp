#include "data/lists/label_columns.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/exact_float.h"
#include "core/text.h"

namespace lockstep::inline data {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool has_character(std::string_view text, char character) {
  return text.find(character) != std::string_view::npos;
}

// The numbers that have one kind of mark, a comma or a point.
struct MarkCensus {
  // "1,234" is a thousand and more in English, but a little over 1 in German.
  void add(const std::string& number) {
    const std::size_t position = number.find(mark);
    if (position == std::string::npos) return;
    if (example.empty()) example = number;
    const std::size_t first = number.find_first_of(kDigits);
    const bool could_group_thousands = first < position && position - first <= 3 &&
                                       number[first] != '0' && number.size() == position + 4;
    is_decimal |= !could_group_thousands;
  }

  void require_decimal() const {
    if (example.empty() || is_decimal) return;
    fail(
        "the \"{}\" in \"{}\" may mark decimals or thousands. Save the numbers without grouping "
        "their digits, or with another number of decimals.",
        mark, example);
  }

  char mark;
  std::string example;
  bool is_decimal = false;
};

// "1 234,5", "$12" and "40%" are numbers in a display format. They must not become class names.
bool is_formatted_number(std::string_view cell) {
  if (cell.starts_with('-')) cell.remove_prefix(1);
  return cell.find_first_of(kDigits) != std::string_view::npos && !cell_number(cell) &&
         cell.find_first_not_of("0123456789 .,'%$€£\u00A0\u202F") == std::string_view::npos;
}

struct ColumnCensus {
  bool is_text() const { return words > numbers; }

  Index numbers = 0;
  Index words = 0;
  bool has_only_integers = true;
  std::string first_word;
};

// What kinds of cells the rows have.
struct LabelCensus {
  void add(const Cells& row) {
    // The first line of a plain list that has labels says how many each line has.
    if (columns.empty()) columns.resize(row.size());
    for (std::size_t i = 0; i < std::min(row.size(), columns.size()); ++i) add(row[i], columns[i]);
  }

  void add(const std::string& cell, ColumnCensus& column) {
    if (cell.empty()) return;
    if (cell_number(cell)) {
      ++column.numbers;
      if (to_integer(cell)) return;
      column.has_only_integers = column.has_only_integers && cell_integer(cell);
      commas.add(cell);
      points.add(cell);
    } else if (is_formatted_number(cell)) {
      ++column.numbers;
    } else if (column.words++ == 0) {
      column.first_word = cell;
    }
  }

  std::vector<ColumnCensus> columns;
  MarkCensus commas{','};
  MarkCensus points{'.'};
};

}  // namespace

LabelColumns::LabelColumns(const RowVisitor& visit_rows, Source source)
    : names_(std::move(source.names)), numbered_(source.class_names) {
  LabelCensus census;
  visit_rows([&](const Cells& row) { census.add(row); });
  std::vector<std::size_t> of_text;
  for (std::size_t i = 0; i < census.columns.size(); ++i) {
    if (census.columns[i].numbers + census.columns[i].words > 0) used_.push_back(i);
    if (census.columns[i].is_text()) of_text.push_back(i);
  }
  if (used_.size() > 1 && !of_text.empty()) {
    if (names_.empty()) fail("its lines have several labels, which must then all be numbers.");
    fail(
        "it has {} columns of labels, but the column {} holds text, such as \"{}\". Choose with "
        "label_columns, or save yes and no as 1 and 0.",
        used_.size(), names_[of_text.front()], census.columns[of_text.front()].first_word);
  }
  const bool has_numbers = used_.size() == 1 && census.columns[used_[0]].has_only_integers;
  if (!source.class_names.empty() && !(has_numbers && of_text.empty()))
    fail("class_names is for one column of whole numbers. Remove it.");
  for (const std::string& name : source.class_names) classes_.add(name);
  if (!of_text.empty()) {
    kind_ = Kind::ClassNames;
    collect_class_names(visit_rows);
    if (source.may_be_targets) refuse_measurements();
    return;
  }
  if (has_numbers) kind_ = Kind::ClassNumbers;
  has_decimal_commas_ = !census.commas.example.empty();
  // Spreadsheets separate cells with semicolons where the comma is the decimal mark.
  if (source.separator != ';') census.commas.require_decimal();
  if (source.separator == ';' && !has_decimal_commas_) census.points.require_decimal();
}

// A regression on "3.5 kg", or on numbers among many "NA", would learn the ranks of the names.
void LabelColumns::refuse_measurements() const {
  const auto starts_with_number = [](const std::string& name) {
    return has_character(kDigits, name[name.starts_with('-') ? 1 : 0]);
  };
  const Index with_number = std::ranges::count_if(sorted_names_, starts_with_number);
  if (std::ssize(sorted_names_) <= 2 || 2 * with_number <= std::ssize(sorted_names_)) return;
  fail(
      "its labels, such as \"{}\" and \"{}\", are not plain numbers, and no layer reads them as "
      "classes. Save the numbers without units, and remove the rows that have none.",
      sorted_names_.front(), sorted_names_.back());
}

void LabelColumns::collect_class_names(const RowVisitor& visit_rows) {
  std::set<std::string> names;
  visit_rows([&](const Cells& row) {
    if (used_[0] < row.size() && !row[used_[0]].empty()) names.insert(row[used_[0]]);
  });
  std::map<std::string, std::string> by_spelling;
  for (const std::string& name : names) {
    // Sets of characters have the classes "A" and "a".
    const auto [other, is_new] =
        by_spelling.emplace(lower_case(name.substr(0, name.find_last_not_of('.') + 1)), name);
    if (!is_new && name.size() > 1) {
      fail(
          "the classes \"{}\" and \"{}\" differ only in their letter case or a final period. "
          "Spell them alike, or rename one.",
          other->second, name);
    }
    sorted_names_.push_back(name);
    classes_.add(name);
  }
}

double LabelColumns::number_in(const std::string& cell) const {
  const double number = cell_number(cell).value_or(NAN);
  if (std::isnan(number) && is_formatted_number(cell))
    fail("\"{}\" is not a plain number. Save it without a unit or grouped digits.", cell);
  if (!std::isfinite(static_cast<float>(number))) {
    fail(
        "the label \"{}\" is not a finite number, as the others are. Correct it or, if they all "
        "name classes, give each of them a letter.",
        cell);
  }
  if (has_decimal_commas_ && has_character(cell, '.'))
    fail("\"{}\" has a point, but other numbers have a decimal comma. Use one of the two.", cell);
  return number;
}

Label LabelColumns::read(const Cells& row) const {
  if (names_.empty() && row.size() != used_.size()) {
    fail("the line has {}, but the first has {}.", counted(std::ssize(row), "label"), used_.size());
  }
  std::vector<float> targets;
  for (const std::size_t column : used_) {
    const std::string& cell = row[column];
    if (cell.empty()) {
      fail("its label{} is empty. Fill it in, or remove the row.",
           names_.empty() ? "" : " in the column " + names_[column]);
    }
    if (kind_ == Kind::ClassNames) {
      if (has_character(cell, '\n')) fail("its class's name has a line break. Check the quotes.");
      const auto number = std::ranges::lower_bound(sorted_names_, cell) - sorted_names_.begin();
      return classes_.label(static_cast<int>(number));
    }
    const double number = number_in(cell);
    if (kind_ == Kind::ClassNumbers)
      return classes_.label(numbered_.label(static_cast<int>(number)));
    const bool is_integer = cell.find_first_of(".,eE") == cell.npos && std::abs(number) < 1e18;
    targets.push_back(is_integer ? exact_float(static_cast<Index>(number))
                                 : static_cast<float>(number));
  }
  return targets;
}

}  // namespace lockstep::inline data
