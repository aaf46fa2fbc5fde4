#include "formats/metric_files.h"

#include <glog/logging.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/file.h"
#include "io/move_aside.h"
#include "proto/events.pb.h"

namespace lockstep::inline formats {
namespace {

namespace fs = std::filesystem;

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string little_endian(std::uint64_t number, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(number >> 8 * i);
  return text;
}

// The bytes, and then their CRC-32C as TensorBoard masks it.
std::string with_checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0x82F63B78 : 0);
  }
  return bytes + little_endian(std::rotr(~crc, 15) + 0xA282EAD8, 4);
}

std::string event_record(proto::BoardEvent event, int step, double time) {
  event.set_wall_time(time);
  event.set_step(step);
  const std::string payload = event.SerializeAsString();
  return with_checksum(little_endian(payload.size(), 8)) + with_checksum(payload);
}

constexpr const char* kLinesFile = "metrics.jsonl";
constexpr const char* kRunFile = "metrics.run";  // Names the run that owns the curves.

RunId owner_of_curves(const fs::path& folder) {
  RunId run = kUnknownRun;
  std::ifstream(folder / kRunFile) >> std::hex >> run;
  return run;
}

// The folder's files of curves. kRunFile comes last.
std::vector<fs::path> curve_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.filename() == kLinesFile ||
        file.filename().string().starts_with("events.out.tfevents."))
      files.push_back(file);
  }
  if (fs::exists(folder / kRunFile)) files.push_back(folder / kRunFile);
  return files;
}

// TensorBoard itself ignores an event file's points from the step at which a later file starts.
void copy_curves_before(int iteration, const fs::path& from, const fs::path& to) {
  for (const fs::path& file : curve_files(from)) {
    if (file.filename() != kLinesFile && file.filename() != kRunFile) fs::copy(file, to);
  }
  std::ifstream lines(from / kLinesFile);
  std::ofstream kept(to / kLinesFile);
  for (std::string line; std::getline(lines, line);) {
    const auto parsed = nlohmann::json::parse(line, nullptr, false);
    if (parsed.is_object() && parsed.value("iteration", iteration) < iteration)
      kept << line << '\n';
  }
}

void claim_curves(const fs::path& folder, const CurveStart& start) {
  if (owner_of_curves(folder) == start.run) return;
  const fs::path archive = folder / "earlier";
  move_aside(curve_files(folder), archive);
  const std::vector<fs::path> earlier = archived_folders(archive);
  const auto source = std::ranges::find(earlier, start.parent_run, [](const fs::path& other) {
    return std::optional(owner_of_curves(other));
  });
  if (source != earlier.end()) copy_curves_before(start.iteration, *source, folder);
  std::ofstream(folder / kRunFile) << fmt::format("{:016x}\n", start.run);
}

}  // namespace

MetricFiles::MetricFiles(const fs::path& folder, const std::string& host, const CurveStart& start)
    : folder_(folder), run_(start.run) {
  const double now = wall_time();
  prepare_to_write(folder / kLinesFile);
  claim_curves(folder, start);
  lines_.open(folder / kLinesFile, std::ios::app);
  events_.open(folder / fmt::format("events.out.tfevents.{:010}.{}.{}", static_cast<Index>(now),
                                    host, getpid()),
               std::ios::binary | std::ios::app);
  proto::BoardEvent version;
  version.set_file_version("brain.Event:2");
  proto::BoardEvent session;
  constexpr int kSessionStart = 1;
  session.mutable_session_log()->set_status(kSessionStart);
  events_ << event_record(version, 0, now) << event_record(session, start.iteration, now)
          << std::flush;
}

void MetricFiles::write(int step, const Metrics& metrics) {
  const double now = wall_time();
  proto::BoardEvent event;
  nlohmann::ordered_json line{{"iteration", step}, {"time", now}};
  for (const auto& [name, number] : metrics) {
    proto::BoardEvent::Summary::Value& value = *event.mutable_summary()->add_value();
    value.set_tag(name);
    value.set_simple_value(static_cast<float>(number));
    line[name] = number;
  }
  events_ << event_record(event, step, now) << std::flush;
  lines_ << line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n'
         << std::flush;
  LOG_IF(WARNING, !(events_ && lines_) && !std::exchange(has_failed_, true))
      << "Cannot write the curves to " << folder_ << " any more. Check its disk.";
}

}  // namespace lockstep::inline formats
