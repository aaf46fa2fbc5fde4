#include "predictor/batcher.h"

#include <bit>
#include <numeric>

#include "core/portable.h"

namespace lockstep::predictor {

// A GPU loses more to a compilation, and less to padding.
Shape Batcher::padded(const Shape& sample) const {
  if (variation_ != ShapeVariation::Length || sample[0] >= usual_[1]) return sample;
  const auto octave = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(sample[0])));
  const Index step = on_gpu_ ? std::max<Index>(octave / 2, 16) : std::max<Index>(octave / 8, 2);
  return {std::min(round_up(sample[0], step), usual_[1])};
}

Index Batcher::batch_size(const Shape& sample) const {
  if (keeps_count_) return usual_[0];
  const Index fitting = std::max<Index>(usual_.count() / sample.count(), 1);
  return variation_ == ShapeVariation::Length ? fitting : std::min(fitting, usual_[0]);
}

std::vector<Batch> Batcher::batches(std::span<const Sample> samples) const {
  const auto shape_of = [&](Index i) -> const Shape& { return samples[i].fields[0].shape; };
  std::vector<Index> order(samples.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), shape_of);

  std::vector<Batch> all;
  const auto takes = [&](const Batch& batch, const Shape& sample) {
    return std::ssize(batch.samples) < batch.shape[0] &&
           (variation_ == ShapeVariation::Length || shape_of(batch.samples[0]) == sample);
  };
  for (const Index i : order) {
    if (all.empty() || !takes(all.back(), shape_of(i))) {
      const Shape sample = padded(shape_of(i));
      all.push_back({Shape{batch_size(sample)}.joined(sample)});
    }
    all.back().samples.push_back(i);
  }
  // Images of several sizes need a compilation for each anyway, so copies would only cost time.
  const bool is_mixed = !all.empty() && shape_of(order.front()) != shape_of(order.back());
  for (Batch& batch : all) {
    if (variation_ == ShapeVariation::ImageSize && !keeps_count_ &&
        (is_mixed || batch.shape != usual_))
      batch.shape = batch.shape.with(0, std::ssize(batch.samples));
  }
  return all;
}

}  // namespace lockstep::predictor
