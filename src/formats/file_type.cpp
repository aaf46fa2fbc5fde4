#include "formats/file_type.h"

#include "core/error.h"
#include "proto/solver.pb.h"
#include "proto/stored.pb.h"

namespace lockstep::inline formats {
namespace {

template <class Message>
Message decoded(std::string_view bytes) {
  Message message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) message.Clear();
  return message;
}

std::string_view diagnosis(std::string_view bytes) {
  if (bytes.empty()) return "it is empty. Fetch or write it again.";
  if (is_lfs_pointer(bytes)) return "it is a Git LFS pointer. Fetch the file with `git lfs pull`.";
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    return "it is UTF-16 text. Save it as UTF-8.";
  }
  if (bytes.starts_with("\x89HDF"))
    return "it is an HDF5 file. Such snapshots go to --weights or --snapshot.";
  if (bytes.starts_with("PK") && bytes.substr(0, 512).find("/data.pkl") != bytes.npos)
    return "it is a PyTorch file. Save its tensors as safetensors, or export the model to ONNX.";
  if (bytes.starts_with("\x1F\x8B") || bytes.starts_with("PK")) {
    return "it is an archive. Unpack it first.";
  }
  if (is_text(bytes)) return "it is text. A prototxt goes to --solver or --model.";
  if (const auto net = decoded<proto::StoredNet>(bytes); net.layer_size() + net.layers_size() > 0) {
    return "it holds weights (a .caffemodel). Pass it to --weights; --snapshot takes the "
           ".solverstate.";
  }
  if (decoded<proto::SolverState>(bytes).has_learned_net()) {
    return "it is a snapshot of a solver (a .solverstate). Pass it to --snapshot; --weights takes "
           "the .caffemodel.";
  }
  return "it is cut short, damaged or of another format. Fetch or write it again.";
}

}  // namespace

bool is_text(std::string_view bytes) {
  return std::ranges::none_of(bytes.substr(0, 4096), [](unsigned char byte) {
    return byte < '\t' || (byte > '\r' && byte < ' ');
  });
}

bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with("version https://git-lfs"); }

void fail_wrong_file_type(const std::string& path, std::string_view role, std::string_view bytes) {
  fail("{} is not a {}: {}", path, role, diagnosis(bytes));
}

}  // namespace lockstep::inline formats
