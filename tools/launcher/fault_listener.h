// The pipe through which the launcher receives a job's fault channel.
#pragma once

#include <array>

#include "distributed/fault_channel.h"

namespace lockstep::launcher {

class FaultListener {
 public:
  // This process gets SIGIO whenever there is something to relay.
  explicit FaultListener(std::string_view token);
  FaultListener(const FaultListener&) = delete;
  FaultListener& operator=(const FaultListener&) = delete;
  ~FaultListener();

  // The descriptor that the job must have as its standard error.
  int descriptor() const { return pipe_[1]; }

  // Copies the job's output so far to our standard error, without its fault records. Never waits
  // for more output.
  void relay();

  // The first fault that relay() has come across.
  const std::optional<std::string>& fault() const { return decoder_.fault(); }

 private:
  std::array<int, 2> pipe_{};
  FaultDecoder decoder_;
};

}  // namespace lockstep::launcher
