#include "formats/caffe/message_stream.h"

#include <glog/logging.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <cstdio>

#include "core/error.h"
#include "core/handle.h"
#include "core/progress_tracker.h"
#include "core/resource_limits.h"
#include "io/random_access_file.h"
#include "proto/solver.pb.h"

namespace lockstep::inline formats {
namespace {

namespace wire = google::protobuf::io;
using google::protobuf::internal::WireFormatLite;

constexpr int kStreamBufferBytes = 1 << 18;

// Protobuf is not safe against exceptions, so the file's error waits until it has returned.
struct AtomicFileStream final : wire::CopyingOutputStream {
  explicit AtomicFileStream(AtomicFile& written) : file(written) {}

  bool Write(const void* bytes, int count) override {
    try {
      file.append({static_cast<const char*>(bytes), static_cast<std::size_t>(count)});
    } catch (const Error&) {
      error = std::current_exception();
    }
    return !error;
  }

  AtomicFile& file;
  std::exception_ptr error;
};

struct WatchedFileStream final : wire::CopyingInputStream {
  explicit WatchedFileStream(const std::string& name)
      : path(name), file(std::fopen(name.c_str(), "rbe")) {}

  int Read(void* bytes, int count) override {
    const BlockingScope wait(WaitReason::File, path);
    return file ? static_cast<int>(std::fread(bytes, 1, count, file.get())) : -1;
  }

  int Skip(int count) override {
    return file && std::fseek(file.get(), count, SEEK_CUR) == 0 ? count : 0;
  }

  const std::string& path;
  Handle<std::FILE*, std::fclose> file;
};

// Each method reads up to the input's current limit, and returns false on anything unexpected.
class BlobAwareParser {
 public:
  BlobAwareParser(wire::CodedInputStream& input, const std::string& path, BlobsInFile& blobs)
      : input_(input), path_(path), blobs_(blobs) {}

  bool read_message(google::protobuf::Message& message) {
    std::string other_fields;
    bool has_data = false;
    while (input_.BytesUntilLimit() > 0) {
      const std::uint32_t tag = input_.ReadTag();
      const auto* field =
          message.GetDescriptor()->FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
      if (field == data_ && std::exchange(has_data, true)) return false;
      // Other arrays are read into memory, where they may take about as much as in the file.
      if (field != nullptr && (field == raw_data_ || field == double_data_) &&
          !std::exchange(holds_arrays_, true))
        at(path_,
           [&] { require_host_memory(static_cast<Index>(std::filesystem::file_size(path_))); });
      if (field == data_ || field == diff_ || (field != nullptr && may_lead_to_blobs(*field))) {
        if (!read_delimited(tag, message, *field)) return false;
      } else if (!copy_field(tag, other_fields)) {
        return false;
      }
    }
    return message.MergeFromString(other_fields);
  }

 private:
  using Field = google::protobuf::FieldDescriptor;

  // The blobs that a state holds deeper down, which its nets carry, are a part of its header.
  static bool may_lead_to_blobs(const Field& field) {
    return field.containing_type() == proto::SolverState::descriptor()
               ? field.message_type() == proto::BlobProto::descriptor()
               : field.message_type() != nullptr;
  }

  bool copy_field(std::uint32_t tag, std::string& fields) {
    std::string field;
    wire::StringOutputStream appender(&field);
    if (wire::CodedOutputStream output(&appender);
        !WireFormatLite::SkipField(&input_, tag, &output))
      return false;
    fields += field;
    return true;
  }

  bool read_delimited(std::uint32_t tag, google::protobuf::Message& message, const Field& field) {
    int bytes = 0;
    if (WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED ||
        !input_.ReadVarintSizeAsInt(&bytes) || bytes > input_.BytesUntilLimit())
      return false;
    if (&field == diff_) return input_.Skip(bytes);
    if (&field == data_) {
      constexpr int kFloat = sizeof(float);
      blobs_.add(static_cast<proto::BlobProto&>(message),
                 {bytes / kFloat, floats_from(input_.CurrentPosition())});
      return bytes > 0 && bytes % kFloat == 0 && input_.Skip(bytes);
    }
    const auto& access = *message.GetReflection();
    const auto outer = input_.PushLimit(bytes);
    const bool is_whole =
        read_message(field.is_repeated() ? *access.AddMessage(&message, &field)
                                         : *access.MutableMessage(&message, &field));
    input_.PopLimit(outer);
    return is_whole;
  }

  ValueSource floats_from(Index start) {
    if (!file_) file_ = std::make_shared<RandomAccessFile>(path_);
    return [file = file_, start](Index first, std::span<float> values) {
      file->read(start + first * Index{sizeof(float)},
                 {reinterpret_cast<char*>(values.data()), values.size_bytes()});
    };
  }

  wire::CodedInputStream& input_;
  const std::string& path_;
  BlobsInFile& blobs_;
  std::shared_ptr<const RandomAccessFile> file_;
  bool holds_arrays_ = false;
  const Field* data_ = proto::BlobProto::descriptor()->FindFieldByName("data");
  const Field* diff_ = proto::BlobProto::descriptor()->FindFieldByName("diff");
  const Field* raw_data_ = proto::BlobProto::descriptor()->FindFieldByName("raw_data");
  const Field* double_data_ = proto::BlobProto::descriptor()->FindFieldByName("double_data");
};

}  // namespace

void require_parsable_size(const std::string& path, Index bytes) {
  if (bytes <= kLargestMessage) return;
  fail(
      "{} would pass Protobuf's limit of 2 GiB. Use snapshot_format: HDF5, or a name that ends in "
      ".h5.",
      path);
}

void append_message(AtomicFile& file, const google::protobuf::Message& message) {
  AtomicFileStream stream(file);
  wire::CopyingOutputStreamAdaptor buffered(&stream, kStreamBufferBytes);
  CHECK(message.SerializeToZeroCopyStream(&buffered) || stream.error);
  if (!buffered.Flush()) std::rethrow_exception(stream.error);
}

std::optional<BlobsInFile> open_message(const std::string& path,
                                        google::protobuf::Message& message) {
  const BlockingScope for_opening(WaitReason::File, path);
  std::error_code not_regular;
  const auto bytes = static_cast<Index>(std::filesystem::file_size(path, not_regular));
  if (not_regular || bytes >= kLargestMessage) return std::nullopt;
  WatchedFileStream stream(path);
  wire::CopyingInputStreamAdaptor buffered(&stream, kStreamBufferBytes);
  wire::CodedInputStream input(&buffered);
  input.PushLimit(static_cast<int>(bytes));
  BlobsInFile blobs;
  if (!BlobAwareParser(input, path, blobs).read_message(message)) return std::nullopt;
  return blobs;
}

}  // namespace lockstep::inline formats
