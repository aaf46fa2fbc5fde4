// Decides what the labels of a list or a table are, from all of its rows, and reads each row's.
//
// One column of whole numbers gives classes, and one column of words gives named classes, which are
// numbered in the byte order of their names. Any other numbers are targets, such as a regression's.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/class_labels.h"
#include "data/label.h"
#include "formats/csv.h"

namespace lockstep::inline data {

class LabelColumns {
 public:
  // Calls its argument with the labels of each row.
  using RowVisitor = std::function<void(const std::function<void(const Cells&)>&)>;

  struct Source {
    Cells names;  // Of a table's columns, for messages. Empty for a plain list.
    char separator = ' ';
    bool may_be_targets = true;  // False if the labels are known to be read as classes.
    ClassNames class_names;      // By number, for labels that are numbers.
  };

  // Throws Error if the columns as a whole are no labels, or are ambiguous.
  LabelColumns(const RowVisitor& visit_rows, Source source);

  // The positions in a row's labels of the columns that have any values.
  const std::vector<std::size_t>& used() const { return used_; }
  ClassLabels& classes() { return classes_; }

  // Throws Error for a cell that does not fit its column.
  Label read(const Cells& row) const;

 private:
  enum class Kind { ClassNumbers, ClassNames, Targets };

  void collect_class_names(const RowVisitor& visit_rows);
  void refuse_measurements() const;
  double number_in(const std::string& cell) const;

  Cells names_;
  std::vector<std::size_t> used_;
  Kind kind_ = Kind::Targets;
  bool has_decimal_commas_ = false;
  ClassNames sorted_names_;
  ClassLabels classes_;
  NumberedClasses numbered_;
};

}  // namespace lockstep::inline data
