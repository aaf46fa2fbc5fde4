// Sorts a task's samples into batches.
#pragma once

#include <span>

#include "data/encoded_dataset.h"

namespace lockstep::predictor {

// What a text is padded with. A net finds its mask of tokens by it.
inline constexpr float kPaddingId = -1;

struct Batch {
  Shape shape;  // Texts are padded to its length, and copies of the last sample fill it.
  std::vector<Index> samples;  // By their places in the task.
};

// Each shape of a batch costs a compilation, and padding costs time in every batch. So texts are
// padded to a few lengths, and each length has one size of batch.
class Batcher {
 public:
  // The most lengths that the texts of one net are likely to be padded to.
  static constexpr std::size_t kMostLengths = 64;

  // `usual` is the shape of a batch. For texts it has the longest length that the net declares, and
  // a batch of shorter ones has more of them, unless `keeps_count`.
  Batcher(ShapeVariation variation, Shape usual, bool on_gpu, bool keeps_count)
      : variation_(variation),
        usual_(std::move(usual)),
        on_gpu_(on_gpu),
        keeps_count_(keeps_count) {}

  std::vector<Batch> batches(std::span<const Sample> samples) const;
  // The shape that a sample has in its batch, unless it fills a batch of longer texts.
  Shape padded(const Shape& sample) const;

 private:
  Index batch_size(const Shape& sample) const;

  ShapeVariation variation_;
  Shape usual_;
  bool on_gpu_;
  bool keeps_count_;
};

}  // namespace lockstep::predictor
