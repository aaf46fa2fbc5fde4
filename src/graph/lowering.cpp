#include "graph/lowering.h"

#include <glog/logging.h>

#include <functional>

namespace lockstep::inline graph {
namespace {

// A routine that only calls a stream's own methods, and launches no kernel.
class StreamRoutine final : public Routine {
 public:
  explicit StreamRoutine(std::function<void(Stream&)> work) : work_(std::move(work)) {}
  void enqueue(Stream& stream, void* /*workspace*/) override { work_(stream); }

 private:
  std::function<void(Stream&)> work_;
};

}  // namespace

float* DeviceTensor::floats() const {
  CHECK(!is_half(info.type));
  return static_cast<float*>(address);
}

TypedPointer DeviceTensor::numbers() const {
  CHECK(info.type == DataType::Float32 || is_half(info.type));
  return {address, info.type};
}

std::vector<std::unique_ptr<Routine>> Lowering::lower_part(const Node& part) const {
  Lowering lowering(target_, graph_, part, addresses_, name_);
  part.op->lower(lowering);
  return lowering.take_routines();
}

void CompositeOp::lower(Lowering& node) const {
  LOG(FATAL) << "An op of " << node.name() << " was not decomposed.";
}

void launch_clear(Lowering& node, const DeviceTensor& array) {
  node.call(std::make_unique<StreamRoutine>([address = array.address, bytes = array.info.bytes()](
                                                Stream& stream) { stream.clear(address, bytes); }));
}

void launch_copy(Lowering& node, void* destination, const void* source, Index bytes) {
  node.call(std::make_unique<StreamRoutine>(
      [=](Stream& stream) { stream.copy(destination, source, bytes); }));
}

}  // namespace lockstep::inline graph
