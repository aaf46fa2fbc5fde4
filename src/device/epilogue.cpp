#include "device/epilogue.h"

#include "kernels/kernel.h"

namespace lockstep::inline device {
namespace {

class RoutinePair final : public Routine {
 public:
  RoutinePair(std::unique_ptr<Routine> first, std::unique_ptr<Routine> second)
      : first_(std::move(first)), second_(std::move(second)) {}

  Index workspace_bytes() const override {
    return std::max(first_->workspace_bytes(), second_->workspace_bytes());
  }

  void enqueue(Stream& stream, void* workspace) override {
    first_->enqueue(stream, workspace);
    second_->enqueue(stream, workspace);
  }

 private:
  std::unique_ptr<Routine> first_;
  std::unique_ptr<Routine> second_;
};

std::unique_ptr<Routine> followed_by(Device& device, std::unique_ptr<Routine> routine,
                                     const ApplyEpilogue& kernel, Index rows) {
  if (kernel.epilogue.is_empty()) return routine;
  return std::make_unique<RoutinePair>(std::move(routine),
                                       device.plan(KernelCall{kernel, {rows, kernel.columns}}));
}

}  // namespace

std::unique_ptr<Routine> with_epilogue(Device& device, std::unique_ptr<Routine> routine,
                                       const ConvolutionProblem& problem,
                                       const ConvolutionArrays& arrays) {
  const TypedPointer result(arrays.output, storage_of(problem.precision));
  return followed_by(device, std::move(routine), {{}, arrays.epilogue, result, problem.output[1]},
                     problem.output[0] * problem.output.count(2));
}

std::unique_ptr<Routine> with_epilogue(Device& device, std::unique_ptr<Routine> routine,
                                       const MatrixProduct& product) {
  const TypedPointer result(product.result, storage_of(product.precision));
  return followed_by(device, std::move(routine), {{}, product.epilogue, result, product.columns},
                     product.batch * product.rows);
}

}  // namespace lockstep::inline device
