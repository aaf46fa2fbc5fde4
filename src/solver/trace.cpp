#include "solver/trace.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/file.h"

namespace lockstep::inline solver {
namespace {

const char* category_of(const Timeline::Interval& interval) {
  switch (interval.kind) {
    case Timeline::Kind::Collective: return "collective";
    case Timeline::Kind::Waiting: return "waiting";
    case Timeline::Kind::Data: return "data";
    default: return interval.origin.backward ? "backward" : "forward";
  }
}

}  // namespace

void write_trace(const std::string& path, const std::vector<Timeline::Interval>& intervals,
                 ProcessGroup& world) {
  std::vector<std::string> events;
  const auto add = [&](nlohmann::json event, StreamId stream_id) {
    event["pid"] = world.rank();
    event["tid"] = static_cast<int>(stream_id);
    events.push_back(event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  };
  const auto name = [&](const char* what, const std::string& text, StreamId stream_id) {
    add({{"ph", "M"}, {"name", what}, {"args", {{"name", text}}}}, stream_id);
  };
  name("process_name", fmt::format("rank {} ({})", world.rank(), host_name()), StreamId::Compute);
  name("thread_name", "compute", StreamId::Compute);
  name("thread_name", "gradient exchange", StreamId::Background);
  for (const Timeline::Interval& interval : intervals) {
    add({{"ph", "X"},
         {"name", interval.name},
         {"cat", category_of(interval)},
         {"ts", 1e6 * interval.start},
         {"dur", 1e6 * (interval.end - interval.start)}},
        interval.stream_id);
  }
  const auto all = world.all_gather(fmt::format("{}", fmt::join(events, ",\n")));
  if (!world.is_root()) return;
  try {
    prepare_to_write(path);
    write_file(path, fmt::format("{{\"traceEvents\": [\n{}\n]}}\n", fmt::join(all, ",\n")));
    LOG(INFO) << "Wrote a trace to " << path << ", which Perfetto opens";
  } catch (const Error& error) {
    LOG(WARNING) << "The run goes on without its trace: " << error.what();
  }
}

void write_schedule(const std::string& path, const Program& program,
                    const std::vector<Timeline::Interval>& intervals) {
  const auto is_step = [](const Timeline::Interval& interval) {
    return interval.kind == Timeline::Kind::Work || interval.kind == Timeline::Kind::Collective;
  };
  nlohmann::json steps;
  auto interval = intervals.begin();
  for (const Step& step : program.steps()) {
    interval = std::find_if(interval, intervals.end(), is_step);
    Index touched = 0;
    for (const MemoryAccess& access : step.accesses) touched += access.bytes;
    steps.push_back({{"name", step.name},
                     {"background", step.stream_id == StreamId::Background},
                     {"waits_for", step.waits_for},
                     {"exchanged_bytes", step.is_collective ? step.accesses.back().bytes : 0},
                     {"touched_bytes", touched},
                     {"seconds", interval->end - interval->start}});
    ++interval;
  }
  write_file(path, steps.dump(1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace lockstep::inline solver
