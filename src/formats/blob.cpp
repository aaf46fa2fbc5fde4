#include "formats/blob.h"

#include "core/error.h"
#include "formats/file.h"
#include "formats/mix_up.h"

namespace lockstep {

bool StoredBlob::fits(const Shape& shape) const {
  if (!four_axes || shape.rank() > 4) return tensor.shape == shape;
  return tensor.shape == Shape(std::vector<Index>(4 - shape.rank(), 1)).joined(shape);
}

Shape to_shape(const proto::BlobShape& shape) {
  return Shape(std::vector<Index>(shape.dim().begin(), shape.dim().end()));
}

StoredBlob from_proto(const proto::BlobProto& blob) {
  StoredBlob stored;
  stored.four_axes = blob.has_num() || blob.has_channels() || blob.has_height() || blob.has_width();
  auto& [shape, values] = stored.tensor;
  shape = stored.four_axes ? Shape{blob.num(), blob.channels(), blob.height(), blob.width()}
                           : to_shape(blob.shape());
  if (blob.double_data_size() > 0) {
    values.assign(blob.double_data().begin(), blob.double_data().end());
  } else {
    values.assign(blob.data().begin(), blob.data().end());
  }
  if (std::ssize(values) != shape.count()) {
    fail("a blob of {} holds {}. The file is damaged; fetch or write it again.", shape,
         counted(std::ssize(values), "value"));
  }
  return stored;
}

proto::BlobProto to_proto(const Tensor& tensor) {
  proto::BlobProto blob;
  const std::vector<Index>& extents = tensor.shape.extents();
  blob.mutable_shape()->mutable_dim()->Add(extents.begin(), extents.end());
  blob.mutable_data()->Add(tensor.values.begin(), tensor.values.end());
  return blob;
}

Tensor read_blob_file(const std::string& path) {
  constexpr std::string_view kRole = ".binaryproto file";
  const std::string bytes = read_file(path, kRole, kLargestMessage);
  proto::BlobProto blob;
  if (!blob.ParseFromString(bytes) || blob.data_size() + blob.double_data_size() == 0) {
    fail_mixed_up(path, kRole, bytes);
  }
  return at(path, [&] { return from_proto(blob).tensor; });
}

}  // namespace lockstep
