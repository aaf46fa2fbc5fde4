#include <gflags/gflags.h>

#include <charconv>

#include "core/error.h"
#include "program.h"
#include "trainer/commands.h"

DEFINE_string(gpu, "", "the GPUs of the ranks, such as 0,1, or all; replaces device_id");
DEFINE_bool(cpu, false, "run on the CPU, whatever the solver says");
DEFINE_int32(level, 0, "the level that selects layers");
DEFINE_string(stage, "", "the stages that select layers, such as a,b");

namespace lockstep {

DeviceRequest with_device_flags(DeviceRequest request) {
  if (FLAGS_cpu && !FLAGS_gpu.empty()) fail("give --cpu or --gpu, not both.");
  if (FLAGS_cpu) return {.mode = DeviceRequest::Mode::Cpu};
  if (FLAGS_gpu.empty()) return request;
  request = {.mode = DeviceRequest::Mode::Gpu, .origin = "--gpu", .all = FLAGS_gpu == "all"};
  if (request.all) return request;
  for (const std::string& text : comma_list(FLAGS_gpu)) {
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data(), end, request.ids.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != end) {
      fail("--gpu takes numbers such as 0,1, or all, but is \"{}\".", FLAGS_gpu);
    }
  }
  return request;
}

proto::NetState state_from_flags() {
  proto::NetState state;
  if (flag_is_given("level")) state.set_level(FLAGS_level);
  for (const std::string& stage : comma_list(FLAGS_stage)) state.add_stage(stage);
  return state;
}

}  // namespace lockstep
