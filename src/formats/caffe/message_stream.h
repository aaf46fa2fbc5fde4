// Protobuf messages to and from files, without a copy of the file in memory.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "formats/caffe/blob.h"
#include "io/atomic_file.h"

namespace lockstep::inline formats {

// Appends a message to a file. A parser merges it with those before it.
void append_message(AtomicFile& file, const google::protobuf::Message& message);

// Throws Error if a file of this size could not be parsed again.
void require_parsable_size(const std::string& path, Index bytes);

// Where the blobs of a message have left their `data`.
class BlobsInFile {
 public:
  void add(const proto::BlobProto& blob, DataInFile data) { data_[&blob] = std::move(data); }
  // Takes any blob, also one that holds its own values.
  StoredBlob open(const proto::BlobProto& blob) const {
    return data_.contains(&blob) ? from_proto(blob, data_.at(&blob)) : from_proto(blob);
  }

 private:
  std::map<const proto::BlobProto*, DataInFile> data_;
};

// Reads all of a message but its blobs' `data` and `diff`. Returns nothing, with the message half
// read, unless the path is a regular file that holds such a message with packed arrays.
std::optional<BlobsInFile> open_message(const std::string& path,
                                        google::protobuf::Message& message);

}  // namespace lockstep::inline formats
