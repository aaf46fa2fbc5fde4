// MemoryData: arrays that a program gives to the net.
#pragma once

#include "core/error.h"
#include "data/dataset.h"
#include "lockstep/tensor.h"

namespace lockstep::inline data {

class MemoryDataset final : public Dataset {
 public:
  explicit MemoryDataset(Shape sample) : shape_(std::move(sample)) {}

  void assign(Tensor&& data, Tensor&& labels) override {
    const Index count = labels.shape.count();
    if (count == 0 || data.shape != Shape{count}.joined(shape_)) {
      fail("the layer takes samples of {} with a label each, but was given {} and {}.", shape_,
           data.shape, labels.shape);
    }
    data_ = std::move(data);
    labels_ = std::move(labels);
  }

  Index size() const override { return std::ssize(labels_.values); }
  Fields fields() const override { return {{shape_}, {}}; }
  std::string place(Index index) const override { return fmt::format("sample {}", index); }

  Sample read(const ReadRequest& request) const override {
    Sample sample;
    const Index count = shape_.count();
    std::copy_n(data_.values.begin() + request.index * count, count, sample.add({shape_}));
    *sample.add({}) = labels_.values[request.index];
    return sample;
  }

 private:
  Shape shape_;
  Tensor data_;
  Tensor labels_;
};

}  // namespace lockstep::inline data
