// Protobuf's text format, with the line of every field kept for later messages.
#pragma once

#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <memory>
#include <string>
#include <string_view>

namespace lockstep::inline formats {

// Where the fields of one message stand in their file.
class FieldLocations {
 public:
  using Tree = google::protobuf::TextFormat::ParseInfoTree;

  FieldLocations() = default;
  FieldLocations(std::string file, const google::protobuf::Descriptor* type,
                 std::shared_ptr<const Tree> tree)
      : file_(std::move(file)), type_(type), tree_(std::move(tree)) {}

  const std::string& file() const { return file_; }
  // Returns text such as "net.prototxt:41", or only the file's name if the field is absent.
  std::string of(const std::string& field, int index = 0) const;
  FieldLocations inside(const std::string& field, int index = 0) const;

 private:
  std::string file_;
  const google::protobuf::Descriptor* type_ = nullptr;
  std::shared_ptr<const Tree> tree_;
};

// `name` identifies the text in error messages. One error lists all unknown fields.
FieldLocations parse_prototxt(std::string_view text, const std::string& name,
                              google::protobuf::Message& message);

// `role` is what the file should be, such as "solver file".
FieldLocations read_prototxt(const std::string& path, std::string_view role,
                             google::protobuf::Message& message);

std::string to_prototxt(const google::protobuf::Message& message);

// Overwrites each field of `base` that is set in `changes`. Non-repeated blocks are merged
// recursively, so they keep their other fields.
void overlay(google::protobuf::Message& base, const google::protobuf::Message& changes);

}  // namespace lockstep::inline formats
