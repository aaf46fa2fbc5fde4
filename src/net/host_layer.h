// A layer whose arithmetic is someone else's code on the host, as a Python layer's is.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/handle.h"
#include "formats/caffe/net_file.h"
#include "lockstep/ops.h"

namespace lockstep::inline net {

class HostLayer : public Interface {
 public:
  // Returns the tops' shapes. The first call sets the layer up.
  virtual std::vector<Shape> reshape(const std::vector<Shape>& bottoms) = 0;
  // The tops may come out in any shapes.
  virtual std::vector<Tensor> forward(std::vector<Tensor> bottoms) = 0;
  // Follows a forward. Returns the gradients of the wanted bottoms, and then of all parameters.
  virtual std::vector<Tensor> backward(std::vector<Tensor> top_gradients,
                                       const std::vector<bool>& wanted) = 0;

  virtual std::vector<Tensor> parameters() = 0;
  virtual void set_parameters(std::vector<Tensor> values) = 0;

  // What it needs to go on from here after a resume. Empty if it keeps nothing.
  virtual std::string state() = 0;
  virtual void set_state(const std::string& state) = 0;
};

struct HostLayerSite {
  const LayerDescription& layer;
  bool training;
  int rank;
  int ranks;
};

using HostLayerMaker = std::function<std::unique_ptr<HostLayer>(const HostLayerSite&)>;

// The Python package calls this as it is imported. Until then, a Python layer starts Python.
void set_python_layer_maker(HostLayerMaker maker);

// A host layer in its net. Its forward runs between programs, since only then are its tops' shapes
// known, and its backward is a step of one.
struct HostStep {
  std::unique_ptr<HostLayer> layer;
  std::vector<float> loss_weights;  // Of each top.
  std::vector<bool> wanted;         // Whether each bottom needs a gradient.

  // What the layer last took and gave.
  std::optional<std::vector<Shape>> bottom_shapes;
  std::vector<Shape> top_shapes;
  std::vector<Tensor> parameters;
  std::vector<Tensor> gradients;

  bool replays = false;  // Whether a backward pass takes those gradients, and calls nothing.
};

// `tops`, whose gradients the layer turns into those of its bottoms and parameters.
Values with_host_gradient(HostStep& step, const Values& tops, const Values& bottoms,
                          const Values& parameters);

}  // namespace lockstep::inline net
