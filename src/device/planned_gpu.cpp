#include "device/planned_gpu.h"

#include "device/narrow_weights.h"

namespace lockstep::inline device {
namespace {

class IdleRoutine final : public Routine {
 public:
  void enqueue(Stream& /*stream*/, void* /*workspace*/) override {}
};

class PlannedGpu final : public Device {
 public:
  explicit PlannedGpu(std::unique_ptr<Device> host) : host_(std::move(host)) {}

  std::string description() const override { return "a planned GPU"; }
  bool is_gpu() const override { return true; }
  std::unique_ptr<Device> reopen() const override { return make_planned_gpu(host_->reopen()); }

  bool supports_matmul(DataType /*type*/) const override { return true; }
  bool widens_weights(DataType half, Index rows) const override {
    return gpu_widens_weights(half, rows, supports_matmul(DataType::BFloat16));
  }
  Index pitch_multiple(Precision precision) const override {
    return tensor_core_pitch_multiple(precision);
  }
  bool needs_attention_masks() const override { return true; }
  bool supports_attention(const AttentionProblem& problem) override {
    return is_half(storage_of(problem.precision)) && problem.head_size % 8 == 0 &&
           problem.head_size <= 128;
  }

  Buffer allocate(Index bytes, Memory memory) override { return host_->allocate(bytes, memory); }
  std::unique_ptr<Stream> make_stream(Priority priority) override {
    return host_->make_stream(priority);
  }
  std::unique_ptr<Event> make_event(Timing timing) override { return host_->make_event(timing); }

  std::unique_ptr<Routine> plan(const KernelCall& /*call*/) override { return idle(); }
  std::unique_ptr<Routine> plan(const Fusion& /*fusion*/) override { return idle(); }
  std::unique_ptr<Routine> plan(const MatrixProduct& /*product*/) override { return idle(); }
  std::unique_ptr<Routine> plan(const ConvolutionProblem& /*problem*/,
                                const ConvolutionArrays& /*arrays*/) override {
    return idle();
  }
  std::unique_ptr<Routine> plan_attention(const AttentionProblem& /*problem*/,
                                          const AttentionArrays& /*arrays*/) override {
    return idle();
  }

 private:
  static std::unique_ptr<Routine> idle() { return std::make_unique<IdleRoutine>(); }

  std::unique_ptr<Device> host_;
};

}  // namespace

std::unique_ptr<Device> make_planned_gpu(std::unique_ptr<Device> host) {
  return std::make_unique<PlannedGpu>(std::move(host));
}

}  // namespace lockstep::inline device
