#include "launcher/fault_watch.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "core/error.h"

namespace lockstep::launcher {

FaultWatch::FaultWatch() {
  if (pipe2(pipe_.data(), O_CLOEXEC) != 0) {
    fail("cannot make a pipe: {}. See `ulimit -n`.", std::strerror(errno));
  }
  fcntl(pipe_[0], F_SETOWN, getpid());
  fcntl(pipe_[0], F_SETFL, O_NONBLOCK | O_ASYNC);
}

FaultWatch::~FaultWatch() {
  relay();
  for (const int end : pipe_) close(end);
}

bool FaultWatch::relay() {
  constexpr std::string_view kMark = "\nerror: ";
  std::string text(fcntl(pipe_[0], F_GETPIPE_SZ), '\0');
  text.resize(std::max<ssize_t>(read(pipe_[0], text.data(), text.size()), 0));
  std::fwrite(text.data(), 1, text.size(), stderr);
  recent_ += text;
  const bool has_fault = recent_.find(kMark) != std::string::npos;
  recent_.erase(0, recent_.size() - std::min(recent_.size(), kMark.size() - 1));
  return has_fault;
}

}  // namespace lockstep::launcher
