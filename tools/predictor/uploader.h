// Brings a batch of samples to a device. Images travel as bytes, and are normalised there.
#pragma once

#include <span>

#include "data/normalization.h"
#include "data/sample.h"
#include "device/device.h"
#include "lockstep/model.h"

namespace lockstep::predictor {

struct BatchSpec {
  Shape shape() const { return Shape{samples}.joined(fields[0].shape); }

  Index samples;
  Fields fields;
  const PixelNormalization* normalization;  // Null unless a Transform has packed the samples.
};

// For one thread at a time.
class Uploader {
 public:
  Uploader(std::unique_ptr<Device> device, BatchSpec spec);
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  ~Uploader() { synchronize_noexcept(*stream_); }

  // The last sample fills a batch that is short. The result is valid until the next call.
  ArrayView upload(std::span<const Sample> samples);

 private:
  struct Transfer {
    std::size_t field;
    Buffer pinned;
    Buffer arrived;
  };

  std::byte* add_transfer(std::size_t field);
  float* add_floats(Index count);
  const float* add_table(const Tensor& table);
  const float* add_unpacking();
  const float* add_reordering(const float* channels_last);

  std::unique_ptr<Device> device_;
  BatchSpec spec_;
  std::unique_ptr<Stream> stream_;
  std::vector<Transfer> transfers_;
  std::vector<Buffer> buffers_;
  std::vector<std::unique_ptr<Routine>> routines_;
  Buffer workspace_;
  const float* result_ = nullptr;
};

}  // namespace lockstep::predictor
