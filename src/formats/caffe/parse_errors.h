// Turns the complaints of Protobuf's text parser into one error that names their causes.
#pragma once

#include <google/protobuf/io/tokenizer.h>

#include <compare>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::inline formats {

// Both count from 0. The line is -1 for a complaint about the whole text.
struct TextPosition {
  int line = 0;
  int column = 0;

  auto operator<=>(const TextPosition&) const = default;
};

// Hides that Protobuf's versions name these calls differently. By itself, it ignores them.
class ComplaintCollector : public google::protobuf::io::ErrorCollector {
 private:
  virtual void error(TextPosition /*position*/, const std::string& /*message*/) {}
  virtual void warn(TextPosition /*position*/, const std::string& /*message*/) {}

#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view text) final {
    error({line, column}, std::string(text));
  }
  void RecordWarning(int line, int column, absl::string_view text) final {
    warn({line, column}, std::string(text));
  }
#else
  void AddError(int line, int column, const std::string& text) final {
    error({line, column}, text);
  }
  void AddWarning(int line, int column, const std::string& text) final {
    warn({line, column}, text);
  }
#endif
};

// A layer of a type that Lockstep lacks, as it stands in the text.
struct UnknownLayer {
  std::string name;
  std::string type;
  bool is_v1 = false;  // It is written as `layers`.
  TextPosition first;  // Of its opening brace.
  TextPosition last;   // Of its closing brace.
};

// If the parser trips on a name within a layer of an unknown type, the type is the cause. The error
// then lists all unknown types, and leaves out the names within their layers.
class ParseErrors final : public ComplaintCollector {
 public:
  // `name` identifies the text in the error.
  ParseErrors(std::string_view text, std::string name) : text_(text), name_(std::move(name)) {}

  // Throws Error if the parser has complained.
  void raise() const;

 private:
  void error(TextPosition position, const std::string& message) override;
  void warn(TextPosition position, const std::string& message) override;

  // Returns whether the position is within a layer of an unknown type.
  bool blame_unknown_layer(TextPosition position);
  void add_unknown_types(const std::vector<UnknownLayer>& layers);
  void add(int line, const std::string& message);
  bool is_full() const;
  int line_of(const std::string& word, int latest) const;

  std::string_view text_;
  std::string name_;
  std::optional<std::vector<UnknownLayer>> unknown_layers_;  // Found at the first complaint.
  bool has_listed_types_ = false;
  std::set<std::string> seen_;
  std::vector<std::string> lines_;
  bool broken_ = false;
};

}  // namespace lockstep::inline formats
