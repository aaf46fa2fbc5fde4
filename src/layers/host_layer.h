// A layer whose arithmetic is someone else's code on the host, as a Python layer's is.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/handle.h"
#include "formats/caffe/net_file.h"
#include "lockstep/ops.h"

namespace lockstep::inline layers {

class HostLayer : public AbstractBase {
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

  // The bytes that a snapshot must hold for the layer to resume. Empty if it keeps no state.
  virtual std::string state() = 0;
  virtual void set_state(const std::string& state) = 0;

  // The user's object that does the work, for whoever has made the layer. Python's is a PyObject.
  virtual void* instance() const = 0;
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

}  // namespace lockstep::inline layers
