// Nets and weights for the tests of inference, and a device that notices what it is given.
#pragma once

#include <atomic>

#include "inference/loaded_model.h"
#include "support/files.h"
#include "support/nets.h"

namespace lockstep::test {

// Has a norm of each kind, skip connections and work in place. Any batch or image size will do.
std::string served_convolutions();
// Its first and last layers share their weights.
std::string served_transformer();

// A net as net.prototxt, with random weights and statistics as net.caffemodel.
struct TestModel : Scratch {
  explicit TestModel(const std::string& text);

  // Without any folding, fusing or packing.
  Tensors expected(const Tensors& inputs) { return reference.forward(inputs); }

  TestNet reference;
};

Tensors served_images(Index samples, Index side, unsigned seed = 1);
Tensors served_tokens(Index samples, Index tokens);
void expect_same_blobs(const Tensors& actual, const Tensors& expected, double tolerance);

// For a device of available_devices().
std::shared_ptr<Device> open_device(const std::string& device);
// Loads one stage on each device, which it reopens.
std::vector<Model> load_served(const std::vector<std::shared_ptr<Device>>& devices,
                               const std::vector<std::string>& cuts = {},
                               std::optional<Precision> precision = {});

// Opens CPU devices, and counts the memory and the streams that they are asked for.
class WatchedCpu {
 public:
  std::shared_ptr<Device> open();

  Index allocated_bytes() const;
  std::atomic<int> streams = 0;
  std::atomic<bool> is_broken = false;  // It then plans nothing.

 private:
  class Handle;

  mutable std::mutex mutex_;
  std::map<const std::byte*, Index> allocations_;
};

}  // namespace lockstep::test
