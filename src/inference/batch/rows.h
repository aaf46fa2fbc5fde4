// Turns the results of inputs into the bytes of a part's files.
#pragma once

#include <span>

#include "inference/batch/inputs.h"
#include "lockstep/model.h"

namespace lockstep::batch {

struct RowOptions {
  bool normalize = false;
  bool half = false;
  std::optional<int> top_k;  // Unset: 5 with labels, and else none.
  std::string labels;        // A file with a class's name on each line.
};

// A blob that is written.
struct Column {
  std::string blob;
  std::string folder;
  Shape shape;  // Of a row.
};

struct Tally {
  Tally& operator+=(const Tally& other);

  Index rows = 0;
  Index failed = 0;
  Index labelled = 0;
  Index best_is_right = 0;
  Index near_is_right = 0;  // Among the first RowFormat::near() classes.
  Index stray_labels = 0;   // Beyond the last class.
  Index not_finite = 0;     // Rows.
};

// Those of some consecutive inputs.
struct Rows {
  std::vector<std::string> arrays;  // By column.
  std::string metadata;
  std::string failures;
  Tally tally;
  std::map<Index, std::uint32_t> checksums;  // Of a few of the inputs, to know them again by.
};

class RowFormat {
 public:
  // The blob `scores` ranks the classes. Throws Error if the options do not suit it.
  RowFormat(std::vector<Column> columns, const std::string& scores, const RowOptions& options);

  const std::vector<Column>& columns() const { return columns_; }
  const RowOptions& options() const { return options_; }
  const Column& scores() const { return columns_[scores_]; }
  const std::vector<std::string>& class_names() const { return class_names_; }
  Index top_k() const { return top_k_; }
  Index near() const { return top_k_ > 1 ? top_k_ : kUsualTopK; }
  // As NumPy spells it.
  const char* type() const { return options_.half ? "<f2" : "<f4"; }

  // `values` are by column. Throws Error for one that is too large for its type.
  void add_row(Rows& rows, Index index, const Facts& facts,
               std::span<const std::span<const float>> values) const;
  static void add_failure(Rows& rows, Index index, const Facts& facts, const std::string& problem);

 private:
  static constexpr Index kUsualTopK = 5;

  void add_values(std::string& bytes, std::span<const float> values, const Column& column) const;

  std::vector<Column> columns_;
  std::size_t scores_;
  RowOptions options_;
  Index top_k_ = 0;
  std::vector<std::string> class_names_;
};

}  // namespace lockstep::batch
