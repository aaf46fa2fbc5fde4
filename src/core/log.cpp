#include "core/log.h"

#include <glog/logging.h>

#include <mutex>

namespace lockstep::inline core {

bool start_log(const char* program, LogOutput output) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (google::IsGoogleLoggingInitialized()) return false;
  FLAGS_log_year_in_prefix = false;
  FLAGS_logtostderr = output == LogOutput::Stderr;
  if (output == LogOutput::StderrAndFiles) {
    FLAGS_alsologtostderr = true;
    FLAGS_logbuflevel = -1;  // A job that is killed keeps its last lines.
  }
  google::InitGoogleLogging(program);
  return true;
}

void log_only_errors() { FLAGS_minloglevel = google::GLOG_ERROR; }

}  // namespace lockstep::inline core
