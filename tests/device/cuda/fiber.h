// A function that can pause, on a stack of its own that AddressSanitizer knows about.
#pragma once

#include <ucontext.h>

#include <cstddef>
#include <functional>
#include <vector>

namespace lockstep::cuda {

class Fiber {
 public:
  Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // The last job must have ended. A job must not throw.
  void assign(const std::function<void()>& job) { job_ = &job; }
  bool busy() const { return job_ != nullptr; }

  // Runs the job until it pauses or ends.
  void resume();
  // For a job to call.
  static void pause();

 private:
  struct Context {
    ucontext_t registers;
    const void* stack = nullptr;
    std::size_t stack_bytes = 0;
  };

  static void work();
  static void jump(Context& from, Context& to);

  std::vector<std::byte> stack_;
  Context own_;
  Context caller_;
  const std::function<void()>* job_ = nullptr;
};

}  // namespace lockstep::cuda
