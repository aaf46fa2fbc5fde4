// Arrays as Caffe stores them.
#pragma once

#include <cstring>
#include <span>
#include <string>

#include "core/lazy_tensor.h"
#include "proto/blob.pb.h"

namespace lockstep::inline formats {

struct StoredBlob {
  // Whether the blob can fill a parameter of this shape. Old files give every blob four axes, and
  // such a blob fits any shape that has those axes once ones are put in front.
  bool fits(const Shape& shape) const;
  // Gives its values for as long as the blob lives.
  ValueSource source() const { return in_file ? in_file : copy_from(tensor.values.data()); }

  Tensor tensor;
  bool four_axes = false;
  bool absent = false;  // Caffe's HDF5 files hold a shared blob only for its first user.
  ValueSource in_file;  // Set if its values are still in their file, and `tensor` has none.
};

// The `data` of a blob, which its message has left in the file.
struct DataInFile {
  Index count;
  ValueSource source;
};

Shape to_shape(const proto::BlobShape& shape);

// Throws Error if the values do not fill the shape.
StoredBlob from_proto(const proto::BlobProto& blob);
StoredBlob from_proto(const proto::BlobProto& blob, const DataInFile& data);
proto::BlobProto to_proto(const Tensor& tensor);
// A blob that has a shape, but no values yet.
proto::BlobProto outline_blob(const Shape& shape);

inline std::span<const float> as_span(const google::protobuf::RepeatedField<float>& values) {
  return {values.data(), static_cast<std::size_t>(values.size())};
}

// A .binaryproto, such as a mean image.
Tensor read_blob_file(const std::string& path);

// Converts the numbers that lie in `bytes`, one for each of `values`.
template <class Stored>
void unpack(const std::string& bytes, const auto& convert, std::span<float> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    Stored value;
    std::memcpy(&value, &bytes[i * sizeof value], sizeof value);
    values[i] = static_cast<float>(convert(value));
  }
}

template <class Stored>
std::vector<float> unpacked(const std::string& bytes, const auto& convert) {
  std::vector<float> values(bytes.size() / sizeof(Stored));
  unpack<Stored>(bytes, convert, values);
  return values;
}

// Protobuf's limit on the size of a message.
inline constexpr Index kLargestMessage = (Index{1} << 31) - 1;

}  // namespace lockstep::inline formats
