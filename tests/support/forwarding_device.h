// A CPU device whose calls a test can intercept.
#pragma once

#include "device/cpu/cpu_device.h"

namespace lockstep::test {

class ForwardingDevice : public Device {
 public:
  std::string description() const override { return cpu_->description(); }
  bool is_gpu() const override { return false; }
  std::unique_ptr<Device> reopen() const override { return cpu_->reopen(); }
  bool supports_matmul(DataType type) const override { return cpu_->supports_matmul(type); }
  bool supports_mixed_types(DataType half) const override {
    return cpu_->supports_mixed_types(half);
  }
  Buffer allocate(Index bytes, Memory memory) override { return cpu_->allocate(bytes, memory); }
  std::unique_ptr<Stream> make_stream(Priority priority) override {
    return cpu_->make_stream(priority);
  }
  std::unique_ptr<Event> make_event(Timing timing) override { return cpu_->make_event(timing); }
  std::unique_ptr<Routine> plan(const KernelCall& call) override { return cpu_->plan(call); }
  std::unique_ptr<Routine> plan(const Fusion& fusion) override { return cpu_->plan(fusion); }
  std::unique_ptr<Routine> plan(const MatrixProduct& product) override {
    return cpu_->plan(product);
  }
  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem,
                                const ConvolutionArrays& arrays) override {
    return cpu_->plan(problem, arrays);
  }
  std::unique_ptr<Routine> plan_cached_attention(const CachedAttention& problem) override {
    return cpu_->plan_cached_attention(problem);
  }

 private:
  std::unique_ptr<Device> cpu_ = make_cpu_device(1);
};

}  // namespace lockstep::test
