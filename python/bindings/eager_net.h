// A net as pycaffe shows it: blobs that persist and that a script may change, and passes over some
// layers.
#pragma once

#include "net/net_runner.h"

namespace lockstep::python {

// A compiled pass keeps only the net's outputs. Any other blob is then stale, and is computed
// again, from the same batch and the weights that the pass had, when a script asks for it. So a
// script that looks at nothing trains at full speed. The same holds for the gradients of blobs.
class EagerNet {
 public:
  explicit EagerNet(NetRunner& runner, bool keeps_weights_of_pass = true);
  EagerNet(const EagerNet&) = delete;
  EagerNet& operator=(const EagerNet&) = delete;
  ~EagerNet();

  Net& net() const { return net_; }
  NetLoader& loader() const { return loader_; }
  BlobCache& blobs() const { return blobs_; }

  // For a blob that layers work on in place, these see what the last of those layers has left.
  const Shape& shape(const std::string& name) const { return blobs_[blobs_.current(name)].shape; }
  Tensor values(const std::string& name);
  Tensor gradient(const std::string& name);
  void set_values(const std::string& name, Tensor contents);
  void set_gradient(const std::string& name, Tensor contents);

  // Whether the blob is about a whole batch, and not about each sample.
  bool is_loss_or_metric(const std::string& name) const;
  // After a test, gives its losses and metrics the values of all its batches, as the log has them.
  void show_test_results(const std::vector<Output>& results);

  // All ranks call forward, backward and recompute_all together.
  void forward(LayerRange range);
  // Starts from the range's losses, and from the gradients of the blobs that it does not read. It
  // adds this rank's part to the parameters' gradients.
  void backward(LayerRange range);
  // Brings all stale blobs and gradients back, also those that need the other ranks.
  void recompute_all();

 private:
  struct Gradient : TensorRef {
    int readers_from = -1;  // If set, it is only the part that the layers from this one on give.
  };

  void note_pass(const ProgramKey& key, bool may_recompute);
  void run_backward(LayerRange range, bool trains, RunMode mode);
  void recompute(int top, RunMode mode);
  void recompute_gradients(RunMode mode);
  void with_weights_of_pass(const std::function<void()>& body);

  Net& net_;
  const NetInfo& info_;
  NetLoader& loader_;
  BlobCache& blobs_;
  bool keeps_weights_of_pass_;

  std::map<std::string, Gradient> gradients_;
  bool gradients_are_stale_ = false;
  Buffer weights_of_pass_;  // The mutable weights before the last update.
  // The generations of the cache for which those were saved, and for which a blob was last
  // recomputed.
  Index saved_generation_ = -1;
  Index recomputed_generation_ = -1;
};

}  // namespace lockstep::python
