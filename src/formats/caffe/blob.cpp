#include "formats/caffe/blob.h"

#include "core/error.h"
#include "formats/file_type.h"
#include "io/file.h"
#include "kernels/typed_pointer.h"

namespace lockstep::inline formats {

namespace {

std::vector<float> raw_values(const proto::BlobProto& blob) {
  switch (blob.raw_data_type()) {
    case proto::DOUBLE: return unpacked<double>(blob.raw_data(), std::identity());
    case proto::FLOAT: return unpacked<float>(blob.raw_data(), std::identity());
    default: return unpacked<std::uint16_t>(blob.raw_data(), Float16::widen);
  }
}

StoredBlob without_values(const proto::BlobProto& blob) {
  StoredBlob stored;
  stored.four_axes = blob.has_num() || blob.has_channels() || blob.has_height() || blob.has_width();
  stored.tensor.shape = stored.four_axes
                            ? Shape{blob.num(), blob.channels(), blob.height(), blob.width()}
                            : to_shape(blob.shape());
  return stored;
}

void require_filled(const Shape& shape, Index values) {
  if (values == shape.count()) return;
  fail("a blob of {} holds {}. The file is damaged; fetch or write it again.", shape,
       counted(values, "value"));
}

}  // namespace

bool StoredBlob::fits(const Shape& shape) const {
  // Forks store a batch norm's row of channels as 1 x C or as 1 x C x 1 x 1.
  if (shape.rank() == 2 && shape[0] == 1 && tensor.shape == shape.joined({1, 1})) return true;
  if (!four_axes || shape.rank() > 4) return tensor.shape == shape;
  return tensor.shape == Shape(std::vector<Index>(4 - shape.rank(), 1)).joined(shape);
}

Shape to_shape(const proto::BlobShape& shape) {
  return Shape(std::vector<Index>(shape.dim().begin(), shape.dim().end()));
}

StoredBlob from_proto(const proto::BlobProto& blob) {
  StoredBlob stored = without_values(blob);
  std::vector<float>& values = stored.tensor.values;
  if (blob.has_raw_data()) {
    values = raw_values(blob);
  } else if (blob.double_data_size() > 0) {
    values.assign(blob.double_data().begin(), blob.double_data().end());
  } else {
    values.assign(blob.data().begin(), blob.data().end());
  }
  require_filled(stored.tensor.shape, std::ssize(values));
  return stored;
}

StoredBlob from_proto(const proto::BlobProto& blob, const DataInFile& data) {
  if (blob.has_raw_data() || blob.double_data_size() > 0) return from_proto(blob);
  StoredBlob stored = without_values(blob);
  require_filled(stored.tensor.shape, data.count);
  stored.in_file = data.source;
  return stored;
}

proto::BlobProto outline_blob(const Shape& shape) {
  proto::BlobProto blob;
  blob.mutable_shape()->mutable_dim()->Add(shape.extents().begin(), shape.extents().end());
  return blob;
}

proto::BlobProto to_proto(const Tensor& tensor) {
  proto::BlobProto blob = outline_blob(tensor.shape);
  blob.mutable_data()->Add(tensor.values.begin(), tensor.values.end());
  return blob;
}

Tensor read_blob_file(const std::string& path) {
  constexpr std::string_view kRole = ".binaryproto file";
  const std::string bytes = read_file(path, kRole, kLargestMessage);
  proto::BlobProto blob;
  if (!blob.ParseFromString(bytes) ||
      blob.data_size() + blob.double_data_size() + blob.raw_data().size() == 0) {
    fail_wrong_file_type(path, kRole, bytes);
  }
  return at(path, [&] { return from_proto(blob).tensor; });
}

}  // namespace lockstep::inline formats
