// The set-up of glog, for our own programs and for those that we are a library of.
#pragma once

namespace lockstep::inline core {

enum class LogOutput {
  Stderr,
  StderrAndFiles,  // The files go into glog's --log_dir.
};

// Starts the log with Caffe's prefix, which log parsers expect. If the process has started glog
// before, this changes nothing and returns false. `program` must last as long as the process.
bool start_log(const char* program, LogOutput output = LogOutput::Stderr);

// For all ranks but the first, so that a job logs each line once.
void log_only_errors();

}  // namespace lockstep::inline core
