// Passes a job's standard error on, and notices the line with which our programs end after a fault.
#pragma once

#include <array>
#include <string>

namespace lockstep::launcher {

class FaultWatch {
 public:
  // This process gets SIGIO whenever there is something to relay.
  FaultWatch();
  FaultWatch(const FaultWatch&) = delete;
  FaultWatch& operator=(const FaultWatch&) = delete;
  ~FaultWatch();

  // For the job to write to.
  int descriptor() const { return pipe_[1]; }

  // Passes on what has come, without waiting for more. Returns whether that reports a fault.
  bool relay();

 private:
  std::array<int, 2> pipe_{};
  std::string recent_ = "\n";
};

}  // namespace lockstep::launcher
