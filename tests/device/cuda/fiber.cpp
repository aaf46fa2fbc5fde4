#include "fiber.h"

#include <sanitizer/common_interface_defs.h>

namespace lockstep::cuda {
namespace {

constexpr std::size_t kStackBytes = 128 << 10;

Fiber* running = nullptr;

}  // namespace

Fiber::Fiber() : stack_(kStackBytes), own_{.stack = stack_.data(), .stack_bytes = kStackBytes} {
  getcontext(&own_.registers);
  own_.registers.uc_stack = {.ss_sp = stack_.data(), .ss_size = kStackBytes};
  makecontext(&own_.registers, work, 0);
}

void Fiber::resume() {
  running = this;
  jump(caller_, own_);
}

void Fiber::pause() { jump(running->own_, running->caller_); }

void Fiber::work() {
  Fiber& self = *running;
  __sanitizer_finish_switch_fiber(nullptr, &self.caller_.stack, &self.caller_.stack_bytes);
  while (true) {
    (*self.job_)();
    self.job_ = nullptr;
    pause();
  }
}

// Not swapcontext, on which AddressSanitizer forgets the bounds of the stack's variables.
void Fiber::jump(Context& from, Context& to) {
  void* saved_frames = nullptr;
  volatile bool returned = false;
  getcontext(&from.registers);
  if (returned) return __sanitizer_finish_switch_fiber(saved_frames, nullptr, nullptr);
  returned = true;
  __sanitizer_start_switch_fiber(&saved_frames, to.stack, to.stack_bytes);
  setcontext(&to.registers);
}

}  // namespace lockstep::cuda
