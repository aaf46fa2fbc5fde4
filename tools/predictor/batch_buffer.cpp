#include "predictor/batch_buffer.h"

#include "data/transform.h"

namespace lockstep::predictor {

ModelInput BatchBuffer::fill(const Batch& batch, std::span<const Sample> samples) {
  ModelInput input{gather(batch, samples, 0, values_)};
  if (normalization_ != nullptr)
    input.packing = {gather(batch, samples, kEditsField, edits_), normalization_};
  return input;
}

TensorRef BatchBuffer::gather(const Batch& batch, std::span<const Sample> samples,
                              std::size_t field, Storage& storage) {
  const Index count = batch.shape[0];
  Field all = samples[batch.samples[0]].fields[field];
  all.shape = field == 0 ? batch.shape : Shape{count}.joined(all.shape);
  if (all.bytes() > storage.bytes)
    storage = {device_.allocate(all.bytes(), Memory::Pinned), all.bytes()};
  for (Index i = 0, each = all.bytes() / count; i < count; ++i) {
    const Sample& sample = samples[batch.samples[std::min(i, std::ssize(batch.samples) - 1)]];
    std::byte* const row = storage.buffer.get() + i * each;
    std::byte* const end = std::ranges::copy(sample.arrays[field], row).out;
    // Only a text is shorter than its row.
    std::fill_n(reinterpret_cast<float*>(end), (row + each - end) / Index{sizeof(float)},
                kPaddingId);
  }
  return {all.shape, storage.buffer, all.type, all.layout};
}

}  // namespace lockstep::predictor
