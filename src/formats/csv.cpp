#include "formats/csv.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/error.h"
#include "core/text.h"

namespace lockstep::inline formats {
namespace {

// The characters of one row, which runs on into further lines while a quote is open.
class RowScanner {
 public:
  RowScanner(const ListFile& lines, Index& next, char separator)
      : lines_(lines),
        first_(next),
        next_(next),
        separator_(separator),
        text_(lines.untrimmed(next_++)) {}

  bool has_cell() const { return position_ <= text_.size(); }

  // A quote is special only at the start of a cell.
  std::string take_cell() {
    position_ = std::min(text_.find_first_not_of(' ', position_), text_.size());
    std::string cell = text_[position_] == '"' ? take_quoted() : "";
    const std::size_t end = std::min(text_.find(separator_, position_), text_.size());
    const std::string_view rest = std::string_view(text_).substr(position_, end - position_);
    // Two stray quotes would otherwise swallow the rows between them.
    if (cell.find('\n') != std::string::npos && !trimmed(rest).empty()) fail_for_open_quote();
    position_ = end + 1;
    return std::string(trimmed(cell += rest));
  }

 private:
  std::string take_quoted() {
    constexpr std::size_t kLongestRow = 1 << 20;
    std::string cell;
    for (++position_;; cell += text_[position_++]) {
      if (position_ == text_.size()) {
        if (next_ == lines_.size() || text_.size() > kLongestRow) fail_for_open_quote();
        text_ += '\n' + lines_.untrimmed(next_++);
      }
      if (text_[position_] == '"' && text_[++position_] != '"') return cell;
    }
  }

  [[noreturn]] void fail_for_open_quote() const {
    fail("{}: a cell starts with a quote that is never closed. Close it, or remove it.",
         lines_.place(first_));
  }

  const ListFile& lines_;
  Index first_;
  Index& next_;
  char separator_;
  std::string text_;
  std::size_t position_ = 0;
};

std::optional<double> plain_number(std::string_view text) {
  double number = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

}  // namespace

bool has_table_extension(const std::string& path) {
  const std::string name = lower_case(path);
  return name.ends_with(".csv") || name.ends_with(".tsv");
}

Cells read_row(const ListFile& lines, Index& next, char separator) {
  Cells cells;
  for (RowScanner row(lines, next, separator); row.has_cell();) cells.push_back(row.take_cell());
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

std::optional<double> cell_number(std::string_view cell) {
  if (const std::optional<int> integer = to_integer(cell)) return *integer;
  if (const std::optional<double> number = plain_number(cell)) return number;
  std::string text = lower_case(std::string(cell.substr(cell.starts_with('+') ? 1 : 0)));
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  std::ranges::replace(text, ',', '.');
  return plain_number(text);
}

std::optional<int> cell_integer(std::string_view cell) {
  const double number = cell_number(cell).value_or(NAN);
  if (number != std::trunc(number) || std::abs(number) > std::numeric_limits<int>::max())
    return std::nullopt;
  return static_cast<int>(number);
}

}  // namespace lockstep::inline formats
