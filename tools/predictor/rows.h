// Turns the results of inputs into the bytes of a part's files.
#pragma once

#include <span>

#include "lockstep/generator.h"
#include "predictor/input_reader.h"

namespace lockstep::predictor {

struct RowOptions {
  bool normalize = false;
  bool half = false;
  std::optional<int> top_k;  // Unset: 5 with class names, and else none.
  ClassNames class_names;
  std::string labels;                // Where those names come from, for messages.
  std::optional<Size> mask_window;   // Set if each row has a mask.
  std::optional<int> ignored_label;  // Inputs with this label do not count for the accuracy.
  NumberedClasses numbered;          // What the inputs' labels mean.
};

// A blob that the job writes, with one row for each input.
struct Column {
  std::string blob;
  std::string folder;
  Shape shape;  // The shape of one row.
};

// Returns the text of an answer's tokens. Any thread may call it.
using Detokenizer = std::function<std::string(const std::vector<Token>&)>;

// Counts of inputs and rows, for a part or for the whole job.
struct Stats {
  Stats& operator+=(const Stats& other);

  Index rows = 0;
  Index failed = 0;
  Index labelled = 0;
  Index top1_correct = 0;
  Index topk_correct = 0;         // The label is among the best RowFormat::accuracy_k() classes.
  Index labels_out_of_range = 0;  // Labels beyond the last class.
  Index not_finite = 0;           // Rows that hold NaN or infinity.
};

struct ClassScore {
  Index number;
  float score;
};

// What a row's metadata and stats need from the net's results. The stored row cannot tell, since it
// may be normalised or rounded.
struct RowSummary {
  InputFingerprint input;
  bool is_finite = true;
  std::vector<ClassScore> ranking;  // The best first. Empty unless RowFormat::needs_ranking.
  std::optional<Answer> answer;     // Set if RowFormat::has_answers.
};

// The results for an input, which depend on neither its place nor its name.
struct Row {
  std::vector<std::string> arrays;  // By column.
  RowSummary summary;
  std::string mask;  // A PNG file.
};

// The results of consecutive inputs, as bytes to append to a part's files.
struct Rows {
  std::vector<std::string> arrays;  // By column.
  std::string metadata;
  std::string failures;
  std::vector<RowSummary> summaries;
  std::map<std::string, std::string> masks;  // By their paths in the output folder.
  Stats stats;
};

// What a job's rows hold, and how they are written.
class RowFormat {
 public:
  // The blob `scores` ranks the classes. Throws Error if the options do not suit it.
  RowFormat(std::vector<Column> columns, const std::string& scores, const RowOptions& options);
  // Each row is the answer to a prompt, which lies in the metadata. There are no columns.
  explicit RowFormat(Detokenizer detokenize) : detokenize_(std::move(detokenize)) {}

  const std::vector<Column>& columns() const { return columns_; }
  const RowOptions& options() const { return options_; }
  // Requires columns.
  const Column& scores() const { return columns_[scores_]; }
  const std::vector<std::string>& class_names() const { return options_.class_names; }
  bool has_masks() const { return options_.mask_window.has_value(); }
  bool has_answers() const { return detokenize_ != nullptr; }
  Index top_k() const { return top_k_; }
  // The k of the top-k accuracy.
  Index accuracy_k() const { return top_k_ > 1 ? top_k_ : kUsualTopK; }
  // The arrays' element type, as NumPy spells it.
  const char* type() const { return options_.half ? "<f2" : "<f4"; }
  Index row_bytes(const Column& column) const {
    return column.shape.count() * (options_.half ? 2 : 4);
  }
  bool needs_ranking(const Metadata& metadata) const { return top_k_ > 0 || metadata.has_class(); }
  Index ranking_length() const {
    return has_answers() ? 0 : std::min(accuracy_k(), scores().shape.count());
  }

  // `values` has a span for each column. Throws Error for a number that is too large for float16.
  Row make_row(const LoadedInput& input, std::span<const std::span<const float>> values) const;
  void add_row(Rows& rows, Index index, const Metadata& metadata, Row row) const;
  static void add_failure(Rows& rows, Index index, const Metadata& metadata,
                          const std::string& problem);
  // Whether a line of the metadata file has exactly this index, this metadata and any answer.
  bool matches(std::string_view line, Index index, const Metadata& metadata,
               const RowSummary& summary) const;

 private:
  static constexpr Index kUsualTopK = 5;

  void add_values(std::string& bytes, std::span<const float> values, const Column& column) const;

  std::vector<Column> columns_;
  std::size_t scores_ = 0;
  RowOptions options_;
  Index top_k_ = 0;
  Detokenizer detokenize_;
};

// The double that prints with the float's shortest digits: 0.1, and not 0.10000000149.
double shortest(float value);

std::string failure_line(Index index, const Metadata& metadata, const std::string& problem);
// The path of the mask that a line of the metadata names. Empty if it names no valid one.
std::string mask_path_in(std::string_view line);
// The input that a line of the metadata or of the failures is about, or -1 if it is damaged.
Index index_in(std::string_view line);

}  // namespace lockstep::predictor
