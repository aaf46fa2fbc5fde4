#include "predictor/uploader.h"

#include "data/transform.h"
#include "graph/ops/unpack.h"
#include "kernels/kernel.h"

namespace lockstep::predictor {

Uploader::Uploader(std::unique_ptr<Device> device, BatchSpec spec)
    : device_(std::move(device)),
      spec_(std::move(spec)),
      stream_(device_->make_stream(Priority::Normal)) {
  result_ = spec_.normalization != nullptr ? add_reordering(add_unpacking())
                                           : reinterpret_cast<const float*>(add_transfer(0));
  Index most_bytes = 0;
  for (const auto& routine : routines_)
    most_bytes = std::max(most_bytes, routine->workspace_bytes());
  if (most_bytes > 0) workspace_ = device_->allocate(most_bytes, Memory::Device);
}

std::byte* Uploader::add_transfer(std::size_t field) {
  const Index bytes = spec_.samples * spec_.fields[field].bytes();
  const Buffer pinned = device_->allocate(bytes, Memory::Pinned);
  transfers_.push_back(
      {field, pinned, device_->is_gpu() ? device_->allocate(bytes, Memory::Device) : pinned});
  return transfers_.back().arrived.get();
}

float* Uploader::add_floats(Index count) {
  return elements<float>(
      buffers_.emplace_back(device_->allocate(count * Index{sizeof(float)}, Memory::Device)));
}

const float* Uploader::add_table(const Tensor& table) {
  float* const copy = add_floats(table.shape.count());
  stream_->copy(copy, table.values.data(), table.shape.count() * Index{sizeof(float)});
  stream_->synchronize();
  return copy;
}

const float* Uploader::add_unpacking() {
  const Shape shape = spec_.shape();
  const Tensor means = spec_.normalization->means(shape[1], shape[3]);
  const PackedArrays images{.pixels = add_transfer(kPixelsField),
                            .pixel_type = spec_.fields[kPixelsField].type,
                            .edits = add_transfer(kEditsField),
                            .means = add_table(means),
                            .means_shape = means.shape,
                            .scales = add_table(spec_.normalization->scales(shape[1], shape[3]))};
  float* const result = add_floats(shape.count());
  routines_.push_back(plan_unpacking(*device_, images, result, shape));
  return result;
}

// To Caffe's order. A row of the kernel is one channel of an image.
const float* Uploader::add_reordering(const float* channels_last) {
  const Shape shape = spec_.shape();
  if (layouts_coincide(shape)) return channels_last;
  const Index channels = shape[1];
  const Index area = shape.count(2);
  float* const planes = add_floats(shape.count());
  Elementwise kernel{.function = Function::Copy, .arrays = {{channels_last}, planes}};
  kernel.arrays.rows = {.axes = 2,
                        .extents = {Divisor(channels), Divisor(shape[0])},
                        .strides = {{{1, 0, 0, area}, {channels * area, 0, 0, channels * area}}},
                        .column_strides = {channels, 0, 0, 1}};
  routines_.push_back(device_->plan(KernelCall{kernel, {shape[0] * channels, area}}));
  return planes;
}

ArrayView Uploader::upload(std::span<const Sample> samples) {
  for (const auto& [field, pinned, arrived] : transfers_) {
    const Index bytes = spec_.fields[field].bytes();
    for (Index i = 0; i < spec_.samples; ++i) {
      const Sample& sample = samples[std::min<Index>(i, std::ssize(samples) - 1)];
      std::ranges::copy(sample.arrays[field], pinned.get() + i * bytes);
    }
    if (arrived != pinned) stream_->copy(arrived.get(), pinned.get(), spec_.samples * bytes);
  }
  for (const auto& routine : routines_) routine->enqueue(*stream_, workspace_.get());
  stream_->synchronize();
  return {result_, spec_.shape()};
}

}  // namespace lockstep::predictor
