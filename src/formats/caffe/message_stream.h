// Protobuf messages to and from files, without a copy of the file in memory.
#pragma once

#include <functional>
#include <string>

#include "lockstep/shape.h"
#include "proto/blob.pb.h"

namespace lockstep::inline formats {

// Writes the messages one after another, as write_file would. A parser merges them.
void write_messages(const std::string& path,
                    std::initializer_list<const google::protobuf::Message*> messages);

// Returns where the floats of this blob's `data` go.
using DataAllocator = std::function<float*(proto::BlobProto& blob, int count)>;

// Reads each blob's `data` directly into the memory that the allocator gives, and drops its `diff`.
// Protobuf's own parser would grow a temporary array. Returns false, with the message half read,
// unless the path is a regular file that holds such a message with packed arrays.
bool stream_message(const std::string& path, google::protobuf::Message& message,
                    const DataAllocator& allocate);

}  // namespace lockstep::inline formats
