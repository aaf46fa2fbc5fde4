#include "data/lists/table_layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <span>

#include "core/error.h"
#include "core/progress_tracker.h"
#include "core/text.h"
#include "data/image_names.h"

namespace lockstep::inline data {
namespace {

using Columns = std::vector<std::size_t>;

constexpr Index kRowsToInspect = 64;
// Characters that paths usually have, and the names of columns seldom.
constexpr const char* kNotInNames = "/.0123456789";

const std::string& cell_at(const Cells& row, std::size_t column) {
  static const std::string kEmpty;
  return column < row.size() ? row[column] : kEmpty;
}

Columns columns_named(const Cells& header, const std::string& name) {
  Columns columns;
  for (std::size_t column = 0; column < header.size(); ++column) {
    if (lower_case(header[column]) == lower_case(std::string(trimmed(name))))
      columns.push_back(column);
  }
  return columns;
}

bool mentions(const std::string& name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [text = lower_case(name)](auto word) { return text.find(word) != text.npos; });
}

bool is_label_name(const std::string& name) {
  return mentions(name, {"label", "class", "target", "mask", "seg", "annot", "truth"}) ||
         lower_case(name).starts_with("gt");
}

bool is_path_name(const std::string& name) {
  return name.find_first_of(kNotInNames) == name.npos &&
         mentions(name, {"path", "file", "image", "img", "photo", "folder", "video", "clip"});
}

bool is_frames_name(const std::string& name) { return mentions(name, {"frames", "count", "len"}); }

// How many different files a column names.
struct FileCount {
  bool any() const { return existing + by_extension > 0; }
  // A few files may be missing from a column that names files as well as the best one does.
  bool rivals(const FileCount& best) const {
    return best.existing > 0 ? 2 * existing > best.existing : 2 * by_extension > best.by_extension;
  }
  auto operator<=>(const FileCount&) const = default;

  Index existing = 0;
  Index by_extension = 0;
};

// Judges whether cells name the files that a kind of list is about.
struct FileCounter {
  FileCount operator()(const std::set<std::string>& cells) const {
    FileCount count;
    for (const std::string& cell : cells) {
      count.existing += exists(cell) ? 1 : 0;
      count.by_extension += has_extension(cell) ? 1 : 0;
    }
    return count;
  }

  bool has_extension(const std::string& cell) const {
    if (kind == ListKind::Hdf5Files) return mentions(cell, {".h5", ".hdf"});
    return kind != ListKind::Clips && has_image_extension(cell);
  }

  bool exists(const std::string& cell) const {
    if (cell.empty()) return false;
    const BlockingScope wait(WaitReason::File, cell);
    std::error_code unknown;
    if (kind != ListKind::Clips) return std::filesystem::is_regular_file(locate(cell), unknown);
    // A clip's folder holds frames, whereas a class's folder holds clips.
    const std::filesystem::directory_iterator first(locate(cell), unknown);
    return first != std::filesystem::directory_iterator() && first->is_regular_file(unknown);
  }

  ListKind kind;
  std::function<std::string(const std::string&)> locate;
};

// The first rows of the file, split at one separator.
struct TableHead {
  TableHead(const ListFile& lines, char between, const FileCounter& count_files)
      : separator(between) {
    try {
      for (Index next = 0; next < lines.size() && std::ssize(rows) < kRowsToInspect;) {
        const Index start = next;
        Cells row = read_row(lines, next, separator);
        if (row.empty()) continue;
        files.resize(std::max(files.size(), row.size()));
        rows.push_back(std::move(row));
        starts.push_back(start);
      }
    } catch (const Error& error) {
      quote_problem = error.what();
    }
    for (std::size_t column = 0; column < files.size(); ++column) {
      std::set<std::string> cells = values(column, 0);
      // Only a clip is named by a number, and a table may have a thousand columns of numbers.
      if (count_files.kind != ListKind::Clips) std::erase_if(cells, cell_number);
      files[column] = count_files(cells);
      most_files = std::max(most_files, files[column]);
    }
  }

  std::set<std::string> values(std::size_t column, std::size_t first_row) const {
    std::set<std::string> all;
    for (const Cells& row : std::span(rows).subspan(first_row)) all.insert(cell_at(row, column));
    return all;
  }

  bool has_several_columns() const { return files.size() > 1; }

  char separator;
  std::vector<Cells> rows;
  std::vector<Index> starts;     // By row.
  std::vector<FileCount> files;  // By column.
  FileCount most_files;
  std::string quote_problem;  // Set if an open quote ends the rows early.
};

// The reading that finds more files wins. "path<tab>label" finds the same ones either way, and is
// a plain list unless a title or a header stands above it.
bool is_plain_list(const ListFile& lines, const TableHead& head, const FileCounter& count_files) {
  std::set<std::string> paths;
  bool starts_with_sample = false;
  for (Index i = 0; i < lines.size() && i <= head.starts.back(); ++i) {
    try {
      const ListEntry entry = split_list_line(lines[i], count_files.kind);
      paths.insert(entry.path);
      if (i > 0) continue;
      starts_with_sample = count_files({entry.path}).any() ||
                           (!entry.labels.empty() && cell_number(entry.labels.back()));
    } catch (const Error&) {
      // It is no line of a plain list, and so names no file as one.
    }
  }
  const FileCount files = count_files(paths);
  if (files != head.most_files) return files > head.most_files;
  const bool is_named_table = has_table_extension(lines.path());
  if (!files.any()) return !is_named_table || !head.has_several_columns();
  return starts_with_sample || (!is_named_table && !head.has_several_columns());
}

// Finds the header and the first sample, among the rows above the first that names a file. A sample
// whose file is missing must not pass for a title or a header.
class HeaderFinder {
 public:
  HeaderFinder(const TableHead& head, std::size_t path_column)
      : head_(head), path_column_(path_column) {}

  // `chosen` is a name that the header should have, or is empty.
  std::optional<std::size_t> header_above(std::size_t file_row, const std::string& chosen) const {
    const auto has_chosen_name = [&](std::size_t row) {
      return !chosen.empty() && !columns_named(head_.rows[row], chosen).empty();
    };
    const auto has_path_name = [&](std::size_t row) {
      return !is_title(row) && is_path_name(path_in(row));
    };
    const auto has_any_name = [&](std::size_t row) {
      return !is_title(row) && !path_in(row).empty();
    };
    if (const auto row = last_above(file_row, has_chosen_name)) return row;
    if (const auto row = last_above(file_row, has_path_name)) return row;
    return last_above(first_sample(file_row, std::nullopt), has_any_name);
  }

  // Below a header, every row is a sample but for one of units, which has no path.
  std::size_t first_sample(std::size_t file_row, std::optional<std::size_t> header) const {
    std::size_t first = header ? *header + 1 : file_row;
    if (header) {
      while (first < file_row && path_in(first).empty() && !resembles_sample(first)) ++first;
    } else {
      while (first > 0 && resembles_sample(first - 1)) --first;
    }
    return first;
  }

 private:
  static std::optional<std::size_t> last_above(std::size_t row, const auto& fits) {
    while (row-- > 0) {
      if (fits(row)) return row;
    }
    return std::nullopt;
  }

  const std::string& path_in(std::size_t row) const {
    return cell_at(head_.rows[row], path_column_);
  }
  bool is_title(std::size_t row) const {
    return head_.has_several_columns() && head_.rows[row].size() == 1;
  }

  // The header that pandas gives to unnamed columns, such as "0,1" or ",0,1", is no sample.
  bool resembles_sample(std::size_t row) const {
    const std::string& path = path_in(row);
    if (is_title(row)) return false;
    if (path.find('/') != path.npos) return true;
    if (cell_number(path) && !cell_number(path_in(row + 1))) return false;
    const bool could_be_path =
        path.empty() ? row > 0 : path.find_first_of(kNotInNames) != path.npos;
    return could_be_path && has_label_like_next(row);
  }

  bool has_label_like_next(std::size_t row) const {
    const Cells& cells = head_.rows[row];
    for (std::size_t column = 0; column < cells.size(); ++column) {
      if (column == path_column_ || cells[column].empty()) continue;
      if (cell_number(cells[column]) ? cell_number(cell_at(head_.rows[row + 1], column)).has_value()
                                     : head_.values(column, row + 1).contains(cells[column]))
        return true;
    }
    return false;
  }

  const TableHead& head_;
  std::size_t path_column_;
};

class LayoutFinder {
 public:
  LayoutFinder(const TableHead& head, const FileCounter& count_files, const ColumnChoice& choice)
      : head_(head), count_files_(count_files), choice_(choice) {
    for (std::size_t column = 0; column < head.files.size(); ++column) {
      if (head.files[column].rivals(head.most_files)) file_columns_.push_back(column);
    }
  }

  TableLayout find() {
    const HeaderFinder finder(head_, file_columns_.front());
    const std::size_t file_row = first_file_row();
    const std::optional<std::size_t> header =
        finder.header_above(file_row, choice_.labels.empty() ? choice_.path : choice_.labels[0]);
    const std::size_t first = finder.first_sample(file_row, header);
    layout_.separator = head_.separator;
    layout_.first_entry = head_.starts[first];
    has_header_ = header.has_value();
    if (header) layout_.header = head_.rows[*header];
    if (!has_header_) {
      for (const Cells& row : std::span(head_.rows).subspan(first))
        layout_.header.resize(std::max(layout_.header.size(), row.size()));
    }
    const std::optional<std::size_t> path = chosen(choice_.path);
    layout_.path = path ? *path : default_path();
    for (const std::string& name : choice_.labels) {
      if (const std::optional<std::size_t> column = chosen(name)) layout_.labels.push_back(*column);
    }
    layout_.frames = chosen(choice_.frames);
    if (count_files_.kind == ListKind::Clips && !layout_.frames) layout_.frames = default_frames();
    if (choice_.labels.empty()) layout_.labels = default_labels();
    return layout_;
  }

 private:
  std::size_t first_file_row() const {
    const auto names_file = [&](const Cells& row) {
      return std::ranges::any_of(file_columns_, [&](std::size_t column) {
        return count_files_({cell_at(row, column)}).any();
      });
    };
    return std::ranges::find_if(head_.rows, names_file) - head_.rows.begin();
  }

  std::optional<std::size_t> chosen(const std::string& name) const {
    if (name.empty()) return std::nullopt;
    const Columns columns = columns_named(layout_.header, name);
    if (columns.size() == 1) return columns.front();
    if (columns.size() > 1) fail("it has two columns \"{}\". Give the number of one.", name);
    const int number = whole_number(name).value_or(0);
    if (number >= 1 && number <= std::ssize(layout_.header)) return number - 1;
    if (choice_.optional_names.contains(name)) return std::nullopt;
    if (has_header_) fail("it has no column \"{}\".{}", name, suggestion(name, layout_.header));
    fail("it has no header, and so no column \"{}\". Give a number from 1 to {}.", name,
         layout_.header.size());
  }

  std::string listed(const Columns& columns) const {
    Cells names;
    for (const std::size_t column : columns) names.push_back(layout_.column_name(column));
    return fmt::to_string(fmt::join(names, ", "));
  }

  const std::string& name_of(std::size_t column) const { return cell_at(layout_.header, column); }

  // Where a plain list's line has two names, those of a table are in the same order unless the
  // header says otherwise.
  std::size_t default_path() const {
    const ListKind kind = count_files_.kind;
    Columns columns = file_columns_;
    std::erase_if(columns, [&](std::size_t column) {
      return file_columns_.size() > 1 && is_label_name(name_of(column));
    });
    if (columns.empty()) columns = file_columns_;
    const bool has_order = kind == ListKind::ImagePairs ? file_columns_.size() <= 2
                                                        : kind == ListKind::Clips && !has_header_;
    if (columns.size() == 1 || has_order) return columns.front();
    fail("the columns {} all name files. Choose one with path_column.", listed(columns));
  }

  // The columns that have no other use. An unnamed first column is the index that pandas and R add.
  Columns spare_columns() const {
    Columns columns;
    for (std::size_t column = 0; column < layout_.header.size(); ++column) {
      const bool is_index =
          has_header_ && column == 0 && (name_of(0).empty() || name_of(0) == "Unnamed: 0");
      if (!is_index && column != layout_.path && column != layout_.frames &&
          std::ranges::count(layout_.labels, column) == 0)
        columns.push_back(column);
    }
    return columns;
  }

  std::size_t default_frames() const {
    Columns columns = spare_columns();
    if (has_header_)
      std::erase_if(columns, [&](std::size_t column) { return !is_frames_name(name_of(column)); });
    if (columns.size() == 1 || (!has_header_ && !columns.empty())) return columns.front();
    fail("it must have one column with each clip's number of frames. Name it in frames_column.");
  }

  Columns default_labels() const {
    if (count_files_.kind == ListKind::Hdf5Files) return {};
    const bool wants_files = count_files_.kind == ListKind::ImagePairs;
    Columns columns = spare_columns();
    std::erase_if(columns, [&](std::size_t column) {
      return (head_.files[std::min(column, head_.files.size() - 1)].by_extension > 0) !=
             wants_files;
    });
    return columns;
  }

  const TableHead& head_;
  const FileCounter& count_files_;
  const ColumnChoice& choice_;
  Columns file_columns_;
  bool has_header_ = false;
  TableLayout layout_;
};

}  // namespace

TableRoot::TableRoot(const std::string& table, const std::string& root) {
  const std::filesystem::path here = std::filesystem::current_path();
  folders_ = {(here / table).remove_filename()};
  folders_.insert(root.empty() ? folders_.end() : folders_.begin(), here / root / "");
}

std::string TableRoot::operator/(std::string path) const {
  std::error_code unknown;
  if (path.starts_with('/') && std::filesystem::exists(path, unknown)) return path;
  std::ranges::replace(path, '\\', '/');  // As in a table from Windows.
  for (const std::string& folder : folders_) {
    if (std::filesystem::exists(folder + path, unknown)) return folder + path;
  }
  return path.starts_with('/') ? path : folders_.front() + path;
}

void TableRoot::require_one_place(const std::string& path) const {
  const std::string in_root = folders_.front() + path;
  const std::string in_own = folders_.back() + path;
  std::error_code unknown;
  if (!std::filesystem::exists(in_root, unknown) || !std::filesystem::exists(in_own, unknown) ||
      std::filesystem::equivalent(in_root, in_own, unknown))
    return;
  fail("its path may mean {}, under the net's root_folder, or {}. Choose with --root_folder.",
       in_root, in_own);
}

bool ColumnChoice::is_required() const {
  const auto is_needed = [&](const std::string& name) {
    return !name.empty() && !optional_names.contains(name);
  };
  return is_needed(path) || is_needed(frames) || std::ranges::any_of(labels, is_needed);
}

ListEntry TableLayout::entry_of(Cells row) const {
  if (row.size() > header.size()) {
    fail("the row has {} cells, but the table has {}. Put a cell that holds a {} in quotes.",
         row.size(), counted(std::ssize(header), "column"),
         separator == '\t' ? "tab" : fmt::format("\"{}\"", separator));
  }
  row.resize(std::max(header.size(), path + 1));
  ListEntry entry{row[path], frames ? row[*frames] : ""};
  for (const std::size_t column : labels) entry.labels.push_back(row[column]);
  return entry;
}

std::string TableLayout::column_name(std::size_t column) const {
  const std::string& name = cell_at(header, column);
  return name.empty() ? std::to_string(column + 1) : fmt::format("\"{}\"", name);
}

std::optional<TableLayout> find_table_layout(const ListFile& lines, ListKind kind,
                                             const std::string& root, const ColumnChoice& choice) {
  const TableRoot table_root(lines.path(), root);
  const ListRoot list_root(root);
  const FileCounter count_files{kind, [&](const std::string& path) { return table_root / path; }};
  const FileCounter count_listed_files{kind,
                                       [&](const std::string& path) { return list_root / path; }};
  std::vector<TableHead> heads;
  for (const char separator : kCellSeparators) heads.emplace_back(lines, separator, count_files);
  const TableHead& head = *std::ranges::max_element(heads, {}, [](const TableHead& one) {
    return std::tuple{one.most_files, one.has_several_columns(), !one.rows.empty()};
  });
  const bool must_be_table = choice.is_required() && head.has_several_columns();
  if (head.rows.empty() || (!must_be_table && is_plain_list(lines, head, count_listed_files))) {
    if (!choice.is_required()) return std::nullopt;
    fail("{} is a plain list, which has no columns to choose. Give a CSV or TSV file.",
         lines.path());
  }
  if (!head.most_files.any()) {
    if (!head.quote_problem.empty()) throw Error(head.quote_problem);
    fail(
        "{}: no cell of its first {} names a {}. Paths start from root_folder, or else from the "
        "table's folder, and must be whole.",
        lines.path(), counted(std::ssize(head.rows), "row"),
        kind == ListKind::Clips ? "folder of frames" : "file");
  }
  return at(lines.path(), [&] { return LayoutFinder(head, count_files, choice).find(); });
}

}  // namespace lockstep::inline data
