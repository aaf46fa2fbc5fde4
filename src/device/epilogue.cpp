#include "device/epilogue.h"

#include "device/fusion.h"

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
                                     const Epilogue& epilogue, TypedPointer result, Index rows,
                                     Index columns) {
  if (epilogue.is_empty()) return routine;
  Fusion fusion{.extents = {columns, rows}};
  const auto array = [&](TypedPointer start, Index row_stride) {
    fusion.arrays.push_back({start, {1, row_stride}});
    return static_cast<int>(fusion.arrays.size()) - 1;
  };
  int y = fusion.add({.kind = Instruction::Load, .array = array(result, columns)});
  const auto apply = [&](Function function, const Instruction& operand) {
    y = fusion.add({Instruction::Apply, {y, fusion.add(operand)}, function});
  };
  if (epilogue.bias != nullptr)
    apply(Function::Add, {.kind = Instruction::Load, .array = array(epilogue.bias, 0)});
  if (epilogue.addend.is_given())
    apply(Function::Add, {.kind = Instruction::Load, .array = array(epilogue.addend, columns)});
  if (epilogue.relu) y = fusion.add({Instruction::Apply, {y}, Function::Relu});
  if (epilogue.relu && epilogue.ceiling != INFINITY)
    apply(Function::AtMost, {.kind = Instruction::Constant, .number = epilogue.ceiling});
  fusion.add({.kind = Instruction::Store, .operands = {y}, .array = array(result, columns)});
  return device.plan_epilogue(std::move(routine), fusion);
}

}  // namespace

std::unique_ptr<Routine> Device::plan_epilogue(std::unique_ptr<Routine> product,
                                               const Fusion& fusion) {
  return std::make_unique<RoutinePair>(std::move(product), plan(fusion));
}

std::unique_ptr<Routine> with_epilogue(Device& device, std::unique_ptr<Routine> routine,
                                       const ConvolutionProblem& problem,
                                       const ConvolutionArrays& arrays) {
  return followed_by(device, std::move(routine), arrays.epilogue,
                     {arrays.output, storage_of(problem.precision)},
                     problem.output[0] * problem.output.count(2), problem.output[1]);
}

std::unique_ptr<Routine> with_epilogue(Device& device, std::unique_ptr<Routine> routine,
                                       const MatrixProduct& product) {
  return followed_by(device, std::move(routine), product.epilogue,
                     {product.result, storage_of(product.precision)}, product.batch * product.rows,
                     product.columns);
}

}  // namespace lockstep::inline device
