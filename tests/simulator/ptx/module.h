// The PTX of one source file, whose kernels are decoded as they are first launched.
#pragma once

#include "simulator/ptx/kernel.h"

namespace lockstep::simulator::ptx {

// It needs only the text, so that may as well come from NVRTC as from nvcc.
class Module {
 public:
  explicit Module(std::string_view text);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  // Throws Fault if the kernel has an instruction or directive that is not simulated.
  Kernel& kernel(const std::string& mangled_name);

 private:
  struct Entry {
    std::string_view head;
    std::string_view body;
  };

  std::string text_;                                        // Without comments.
  std::map<std::string_view, std::string_view> variables_;  // Their declarations, by name.
  std::map<std::string_view, Entry> entries_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace lockstep::simulator::ptx
