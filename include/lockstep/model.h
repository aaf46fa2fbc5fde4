// Inference: a Model holds a net's weights on one device, and any number of Sessions run it.
//
//   const Model model("deploy.prototxt", "net.caffemodel", {.device = on_gpu(0)});
//   Session session(model);
//   const Tensor probabilities = session.run({{"data", images}}).at("prob");
//
// Everything here throws Error for a mistake in a file or an input, and can then be used further.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/error.h"
#include "lockstep/precision.h"
#include "lockstep/tensor.h"

namespace lockstep {

struct DeviceChoice {
  std::optional<int> gpu;  // Unset for the CPU.
  int threads = 0;         // Of each session on the CPU. 0 stands for all cores.
};

inline DeviceChoice on_cpu(int threads = 0) { return {std::nullopt, threads}; }
inline DeviceChoice on_gpu(int id) { return {id, 0}; }

struct ModelOptions {
  DeviceChoice device = on_cpu();
  // Unset: TF32 on a GPU, FP32 on the CPU. The two of 16 bits halve the weights' memory.
  std::optional<Precision> precision = {};
  // The blobs that a run gives. Empty: those that no layer reads.
  std::vector<std::string> outputs = {};
};

using Shapes = std::map<std::string, Shape>;

struct LoadedModel;

// A handle: its copies and its sessions share the weights, which last as long as any of them.
class Model {
 public:
  // The net takes its data through Input layers. The weights are a .caffemodel, a .safetensors
  // file, the .index.json of several, or a folder that has either as Hugging Face names them. Their
  // path may be empty if the net's file holds all blobs.
  Model(const std::string& net_file, const std::string& weights_file,
        const ModelOptions& options = {});
  // For Lockstep's own use.
  explicit Model(std::shared_ptr<LoadedModel> loaded) : loaded_(std::move(loaded)) {}

  // As the net's file gives them. A run may have another batch or image size.
  const Shapes& inputs() const;
  const Shapes& outputs() const;

  // On the device, with the copies that are packed as sessions first need them.
  Index weight_bytes() const;

 private:
  friend class Session;

  std::shared_ptr<LoadedModel> loaded_;
};

// Floats in Caffe's axis order that someone else owns.
struct ArrayView {
  const float* data = nullptr;
  Shape shape;
};

using ArrayViews = std::map<std::string, ArrayView>;

// Has a stream and activations of its own, so different sessions run at the same time. Any thread
// may call it, and calls to one session take turns.
class Session {
 public:
  explicit Session(const Model& model);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  Tensors run(const Tensors& inputs);
  // The inputs must be complete. They lie in the host's memory or, for a model on a GPU, in that of
  // any GPU.
  Tensors run_views(const ArrayViews& inputs);
  // The same, but the outputs stay on the device. They are complete on return, and valid until the
  // next run.
  ArrayViews run_on_device(const ArrayViews& inputs);
  // Has each RNN and LSTM start the next run from zeros, and not from what the last run left.
  void reset_state();

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace lockstep
