#include "predictor/batch_buffer.h"

#include "data/transform.h"

namespace lockstep::predictor {

BatchBuffer::BatchBuffer(Device& device, BatchSpec spec) : spec_(std::move(spec)) {
  const auto allocate = [&](std::size_t field) {
    return device.allocate(spec_.samples * spec_.fields[field].bytes(), Memory::Pinned);
  };
  values_ = allocate(0);
  if (spec_.normalization != nullptr) edits_ = allocate(kEditsField);
}

ModelInput BatchBuffer::fill(std::span<const Sample> samples) {
  ModelInput input{gather(samples, 0, values_)};
  if (spec_.normalization != nullptr)
    input.packing = {gather(samples, kEditsField, edits_), spec_.normalization};
  return input;
}

TensorRef BatchBuffer::gather(std::span<const Sample> samples, std::size_t field,
                              const Buffer& buffer) const {
  const Field& one = spec_.fields[field];
  for (Index i = 0; i < spec_.samples; ++i) {
    const Sample& sample = samples[std::min<Index>(i, std::ssize(samples) - 1)];
    std::ranges::copy(sample.arrays[field], buffer.get() + i * one.bytes());
  }
  return {Shape{spec_.samples}.joined(one.shape), buffer, one.type, one.layout};
}

}  // namespace lockstep::predictor
