#include "formats/caffe/prototxt.h"

#include <fmt/ranges.h>
#include <google/protobuf/io/tokenizer.h>

#include <set>

#include "core/error.h"
#include "formats/text_file.h"
#include "io/file.h"

namespace lockstep::inline formats {
namespace {

namespace protobuf = google::protobuf;

constexpr int kDeepestNesting = 32;
constexpr std::size_t kMostComplaints = 20;

// The n-th piece of text in double quotes, from 0.
std::string quoted_part(std::string_view text, int n) {
  for (int i = 0; i <= 2 * n; ++i) text.remove_prefix(text.find('"') + 1);
  return std::string(text.substr(0, text.find('"')));
}

std::string unknown_field(const protobuf::Descriptor& type, const std::string& typed) {
  std::vector<std::string> known;
  for (int i = 0; i < type.field_count(); ++i) known.emplace_back(type.field(i)->name());
  const std::string remedy = suggestion(typed, known);
  return fmt::format("{} has no field \"{}\".{}", type.name(), typed,
                     remedy.empty() ? " Remove it, or move it to its block." : remedy);
}

class ParseErrors final : public protobuf::io::ErrorCollector {
 public:
  ParseErrors(std::string_view text, std::string name) : text_(text), name_(std::move(name)) {}

  void raise() const {
    if (!lines_.empty()) fail("{}", fmt::join(lines_, "\n"));
  }

 private:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  using Text = absl::string_view;
  void RecordError(int line, int /*column*/, Text text) override { error(line, std::string(text)); }
  void RecordWarning(int line, int /*column*/, Text text) override {
    warn(line, std::string(text));
  }
#else
  void AddError(int line, int /*column*/, const std::string& text) override { error(line, text); }
  void AddWarning(int line, int /*column*/, const std::string& text) override { warn(line, text); }
#endif

  void error(int line, const std::string& message) {
    // Errors that follow the first syntax error are noise.
    if (std::exchange(broken_, true)) return;
    add(line, message.starts_with("Interpreting non ascii")
                  ? "there is a character that is not ASCII, such as a curly quote or a no-break "
                    "space. Type the line again."
                  : message + " Check the text there.");
  }

  void warn(int line, const std::string& message) {
    if (message.starts_with("Ignoring extension"))
      add(line, fmt::format("there is no field [{}].", quoted_part(message, 0)));
    if (message.find("has no field named") == std::string::npos) return;
    const auto* pool = protobuf::DescriptorPool::generated_pool();
    const std::string typed = quoted_part(message, 1);
    if (broken_ || !seen_.insert(message).second) return;
    add(line_of(typed, line),
        unknown_field(*pool->FindMessageTypeByName(quoted_part(message, 0)), typed));
  }

  void add(int line, const std::string& message) {
    if (lines_.size() == kMostComplaints) return;
    lines_.push_back(line < 0 ? fmt::format("{}: {}", name_, message)
                              : fmt::format("{}:{}: {}", name_, line + 1, message));
  }

  // Protobuf's parser reports the line of the token after a name, which may be a later line.
  int line_of(const std::string& word, int latest) const {
    if (lines_.size() == kMostComplaints) return latest;
    std::size_t end = 0;
    for (int line = 0; line <= latest; ++line)
      end = std::min(text_.find('\n', end), text_.size()) + 1;
    const std::string_view before = text_.substr(0, text_.substr(0, end).rfind(word));
    return static_cast<int>(std::ranges::count(before, '\n'));
  }

  std::string_view text_;
  std::string name_;
  std::set<std::string> seen_;
  std::vector<std::string> lines_;
  bool broken_ = false;
};

}  // namespace

std::string FieldLocations::of(const std::string& field, int index) const {
  if (!tree_) return file_;
  const protobuf::FieldDescriptor* known = type_->FindFieldByName(field);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // Protobuf 3.21 lacks its successor.
  const int line = tree_->GetLocation(known, known->is_repeated() ? index : -1).line;
#pragma GCC diagnostic pop
  return line < 0 ? file_ : fmt::format("{}:{}", file_, line + 1);
}

FieldLocations FieldLocations::inside(const std::string& field, int index) const {
  if (!tree_) return *this;
  const protobuf::FieldDescriptor* known = type_->FindFieldByName(field);
  const Tree* nested = tree_->GetTreeForNested(known, known->is_repeated() ? index : -1);
  if (nested == nullptr) return {file_, nullptr, nullptr};
  return {file_, known->message_type(), {tree_, nested}};
}

FieldLocations parse_prototxt(std::string_view text, const std::string& name,
                              protobuf::Message& message) {
  const auto tree = std::make_shared<FieldLocations::Tree>();
  ParseErrors complaints(text, name);
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&complaints);
  parser.WriteLocationsTo(tree.get());
  parser.SetRecursionLimit(kDeepestNesting);
  parser.AllowUnknownField(true);  // Makes them warnings, so that we learn of all of them.
  const bool parsed = parser.ParseFromString(std::string(text), &message);
  complaints.raise();
  if (!parsed) fail("{} is not valid prototxt.", name);
  return {name, message.GetDescriptor(), tree};
}

FieldLocations read_prototxt(const std::string& path, std::string_view role,
                             protobuf::Message& message) {
  return parse_prototxt(read_text_file(path, role), path, message);
}

std::string to_prototxt(const protobuf::Message& message) {
  std::string text;
  return protobuf::TextFormat::PrintToString(message, &text) ? text : "";
}

void overlay(protobuf::Message& base, const protobuf::Message& changes) {
  std::vector<const protobuf::FieldDescriptor*> fields;
  changes.GetReflection()->ListFields(changes, &fields);
  const std::unique_ptr<protobuf::Message> rest(changes.New());
  rest->CopyFrom(changes);
  for (const auto* field : fields) {
    const auto& access = *base.GetReflection();
    const bool is_block = !field->is_repeated() && field->message_type() != nullptr;
    if (is_block) overlay(*access.MutableMessage(&base, field), access.GetMessage(changes, field));
    access.ClearField(is_block ? rest.get() : &base, field);
  }
  base.MergeFrom(*rest);
}

}  // namespace lockstep::inline formats
