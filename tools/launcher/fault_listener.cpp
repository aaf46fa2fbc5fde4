#include "launcher/fault_listener.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "core/error.h"

namespace lockstep::launcher {

FaultListener::FaultListener(std::string_view token) : decoder_(token) {
  if (pipe2(pipe_.data(), O_CLOEXEC) != 0) {
    fail("cannot make a pipe: {}. See `ulimit -n`.", std::strerror(errno));
  }
  fcntl(pipe_[0], F_SETOWN, getpid());
  fcntl(pipe_[0], F_SETFL, O_NONBLOCK | O_ASYNC);
}

FaultListener::~FaultListener() {
  for (const int end : pipe_) close(end);
}

void FaultListener::relay() {
  std::string bytes(fcntl(pipe_[0], F_GETPIPE_SZ), '\0');
  bytes.resize(std::max<ssize_t>(read(pipe_[0], bytes.data(), bytes.size()), 0));
  const std::string output = decoder_.decode(bytes);
  std::fwrite(output.data(), 1, output.size(), stderr);
}

}  // namespace lockstep::launcher
