// A list of a data set's files with their labels: a plain list, or a CSV or TSV table.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/lists/label_columns.h"
#include "data/lists/table_layout.h"

namespace lockstep::inline data {

enum class LabelUse {
  Required,  // A sample without a valid label is malformed.
  Classes,   // As Required, where a layer is known to read the labels as classes.
  Optional,  // A sample may lack a label. An invalid label is dropped, and counted in a warning.
  Unparsed,  // The caller takes any labels from the entries, as it does the paths of label images.
};

struct ListOptions {
  std::string root;  // The folder that paths start from.
  ColumnChoice columns;
  LabelUse labels = LabelUse::Required;
  bool is_root_inherited = false;  // True if `root` was given for another list.
  ClassNames class_names;          // By number, for labels that are numbers.
};

// The options in the settings of a data layer.
ListOptions list_options_of(const auto& config, LabelUse labels) {
  ListOptions options{config.root_folder(), {config.path_column()}, labels};
  if constexpr (requires { config.label_columns(); })
    options.columns.labels = {config.label_columns().begin(), config.label_columns().end()};
  if constexpr (requires { config.frames_column(); })
    options.columns.frames = config.frames_column();
  return options;
}

// Throws Error for a label that its user cannot take. It must accept the classes from 0 to 2^24.
using LabelCheck = std::function<void(const Label&)>;

// Every row below a table's header that is not empty is a sample, however wrong it is, so none
// disappears. Only the file's text is kept, and an entry is split again each time that it is read.
// Any thread may call the const methods.
class SampleList {
 public:
  // Throws Error for a fault of the whole file. Those of one entry are thrown when it is read.
  SampleList(const std::string& path, ListKind kind, const ListOptions& options);

  Index size() const { return table_ ? std::ssize(table_->rows) : lines_.size(); }
  // The entry's file and line, such as "train.csv:12".
  std::string place(Index index) const {
    return lines_.place(table_ ? table_->rows[index] : index);
  }
  ListEntry operator[](Index index) const;
  std::optional<Label> label_of(const ListEntry& entry) const;
  // The absolute path of a file that an entry names.
  std::string locate(const std::string& path) const;
  // The advice that ends an error about a missing file.
  std::string_view path_remedy() const;
  // Null unless the classes have names.
  ClassLabels* class_labels();
  // The names of a table's columns of labels, for messages.
  Cells label_names() const;

  // Throws Error, with its place, for the first entry that is malformed or that `check` refuses.
  void require_well_formed(const LabelCheck& check = nullptr) const;

 private:
  struct Table {
    TableLayout layout;
    TableRoot root;
    std::vector<Index> rows;  // The entry of lines_ at which each row starts.
  };

  bool requires_labels() const {
    return label_use_ == LabelUse::Required || label_use_ == LabelUse::Classes;
  }
  void index_rows();
  void survey_labels(const ClassNames& class_names);
  void warn_of_invalid_labels() const;
  void log_columns() const;

  ListKind kind_;
  LabelUse label_use_;
  ListFile lines_;
  std::optional<Table> table_;
  ListRoot list_root_;
  std::optional<LabelColumns> labels_;
  // False if each entry has just a class that a float equals. That saves a pass over a long list.
  bool needs_checking_ = true;
};

// The names of a list's classes. Empty if they have none, or the list cannot be read.
ClassNames find_listed_classes(const std::string& path, ListKind kind, const ListOptions& options);

}  // namespace lockstep::inline data
