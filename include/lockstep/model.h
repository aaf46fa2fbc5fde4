// Inference: a Model holds a net's weights on one device, and any number of Sessions run it.
//
//   const Model model("deploy.prototxt", "net.caffemodel", {.device = on_gpu(0)});
//   Session session(model);
//   const Tensor probabilities = session.run({{"data", images}}).at("prob");
//
// A mistake in a file or an input throws Error, and the objects remain usable afterwards.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "lockstep/error.h"
#include "lockstep/precision.h"
#include "lockstep/tensor.h"

namespace lockstep {

struct DeviceChoice {
  std::optional<int> gpu;  // Unset for the CPU.
  int threads = 0;         // For each session on the CPU. 0 stands for all cores.
};

inline DeviceChoice on_cpu(int threads = 0) { return {std::nullopt, threads}; }
inline DeviceChoice on_gpu(int id) { return {id, 0}; }

struct ModelOptions {
  DeviceChoice device = on_cpu();
  // By default TF32 on a GPU, and FP32 on the CPU. Bf16 and Fp16 halve the weights' memory.
  std::optional<Precision> precision = {};
  // The blobs that a run returns. By default, the blobs that no layer reads.
  std::vector<std::string> outputs = {};
};

using Shapes = std::map<std::string, Shape>;

struct LoadedModel;

// A handle: its copies and its sessions share the weights, which last as long as any of them.
class Model {
 public:
  // The net must take its data through Input layers. `weights_file` is a .caffemodel, a
  // .safetensors file, the .index.json of several, or a Hugging Face folder that holds safetensors.
  // It may be empty if the net's file holds all blobs.
  Model(const std::string& net_file, const std::string& weights_file,
        const ModelOptions& options = {});
  // For Lockstep's own use.
  explicit Model(std::shared_ptr<LoadedModel> loaded) : loaded_(std::move(loaded)) {}
  const std::shared_ptr<LoadedModel>& loaded() const { return loaded_; }

  // The inputs' shapes in the net's file. A run may have another batch or image size.
  const Shapes& inputs() const;
  const Shapes& outputs() const;

  // The weights' size on the device, including the packed copies that sessions have made so far.
  Index weight_bytes() const;

 private:
  std::shared_ptr<LoadedModel> loaded_;
};

// Floats in Caffe's axis order that someone else owns.
struct ArrayView {
  const float* data = nullptr;
  Shape shape;
};

using ArrayViews = std::map<std::string, ArrayView>;

// Like an ArrayView, but it may also have integers, such as token ids.
struct TypedView {
  std::variant<const float*, const std::int32_t*, const std::uint8_t*> data;
  Shape shape;
};

using TypedViews = std::map<std::string, TypedView>;

// Runs a model, with a stream and activations of its own, so different sessions run at the same
// time. Any thread may call a session, and calls to one session take turns.
class Session {
 public:
  explicit Session(const Model& model);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  Tensors run(const Tensors& inputs);
  // The inputs are in the host's memory or, for a model on a GPU, in any GPU's memory. The work
  // that writes them must have finished.
  Tensors run_views(const ArrayViews& inputs);
  // Like run_views, but the outputs stay on the device. They are complete on return, and valid
  // until the next run.
  ArrayViews run_on_device(const ArrayViews& inputs);
  // Like run_views and run_on_device, but the model's device converts integers to floats. Throws
  // Error for an integer that no float equals, which only one beyond 2^24 in size can be.
  Tensors run_typed(const TypedViews& inputs);
  ArrayViews run_typed_on_device(const TypedViews& inputs);
  // Makes each RNN and LSTM start the next run from zeros, instead of the last run's state.
  void reset_state();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace lockstep
