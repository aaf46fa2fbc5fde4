#include "distributed/fault_channel.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>

namespace lockstep::inline distributed {
namespace {

constexpr char kRecordStart = '\x1e';  // ASCII's record separator.
// Stands for a line break, since mpirun and srun may label each line, or interleave ranks' lines.
constexpr char kEscapedNewline = '\x1f';

std::string record_header(std::string_view token) {
  return fmt::format("{}{} ", kRecordStart, token);
}

}  // namespace

std::string make_fault_token() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::string fault_record(std::string_view token, std::string message) {
  std::ranges::replace(message, '\n', kEscapedNewline);
  return record_header(token) + message + '\n';
}

void send_fault_to_launcher(const std::string& message) {
  const char* token = std::getenv(kFaultToken);
  if (token == nullptr) return;
  const std::string record = fault_record(token, message);
  std::fwrite(record.data(), 1, record.size(), stderr);
  std::fflush(stderr);
}

FaultDecoder::FaultDecoder(std::string_view token) : header_(record_header(token)) {}

std::string FaultDecoder::decode(std::string_view bytes) {
  pending_ += bytes;
  std::string output;
  std::string_view rest = pending_;
  while (!rest.empty() && !header_.starts_with(rest)) {
    if (!rest.starts_with(header_)) {
      const std::string_view text = rest.substr(0, rest.find(kRecordStart, 1));
      output += text;
      rest.remove_prefix(text.size());
      continue;
    }
    const std::size_t end = rest.find('\n');
    if (end == std::string_view::npos) break;
    if (!fault_) {
      fault_.emplace(rest.substr(header_.size(), end - header_.size()));
      std::ranges::replace(*fault_, kEscapedNewline, '\n');
    }
    rest.remove_prefix(end + 1);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return output;
}

}  // namespace lockstep::inline distributed
