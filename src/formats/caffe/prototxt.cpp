#include "formats/caffe/prototxt.h"

#include "core/error.h"
#include "formats/caffe/parse_errors.h"
#include "formats/text_file.h"
#include "io/file.h"

namespace lockstep::inline formats {
namespace {

namespace protobuf = google::protobuf;

constexpr int kDeepestNesting = 32;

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
