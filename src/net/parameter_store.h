// A net's weights and their gradients, in the memory of a device.
#pragma once

#include <functional>
#include <vector>

#include "compiler/net_info.h"
#include "core/lazy_tensor.h"
#include "runtime/executor.h"

namespace lockstep::inline net {

struct Parameter : ParameterInfo {
  // Null if its type has 16 bits.
  float* weights() const { return elements<float>(full); }
  // Where its weights lie in its type.
  std::byte* address() const { return (is_half(type) ? half : full).get(); }

  DataType type = DataType::Float32;  // That of its only copy, or else of its master copy.
  Index offset = 0;                   // In the arena of that type, the gradients and the histories.
  bool is_shared = false;             // Whether another net's store holds its weights.
  bool is_given = false;              // Whether a file or a script has replaced its initial values.
  Buffer full;                        // Its weights in FP32, unless its type has 16 bits.
  Buffer half;                        // Its weights in 16 bits, if products read them so.
};

enum class WeightAccess {
  Training,
  ReadOnly,  // For inference. Nothing is trainable, and any number of threads may read the weights.
};

// A store is set up in steps. The constructor plans it, so its sizes are known but its addresses
// are placeholders. share_weights may then hand some parameters to another store, allocate() takes
// memory for the others, and write() or load() gives them values.
//
// Weights lie in one FP32 arena and one 16-bit arena. Trainable parameters come first, in the order
// in which backward finishes them, and the gradients and the optimizer's histories have the same
// layout. So a gradient bucket and its update are slices. Only a trainable parameter is ever kept
// in both widths, and only on a device whose products cannot round it as they read it. Convolution
// weights are channels-last here, but all reads and writes take Caffe's order.
class ParameterStore {
 public:
  ParameterStore(const NetInfo& net, Executor& executor, WeightAccess access);
  ParameterStore(const ParameterStore&) = delete;
  ParameterStore& operator=(const ParameterStore&) = delete;

  // From now on, the layers that `owner` has too use its weights. Before allocate(), such
  // parameters take no memory here and are not trainable, and `owner` must be allocated first.
  // Afterwards they keep gradients of their own. Throws Error, and changes nothing, if a layer's
  // shapes differ.
  void share_weights(const ParameterStore& owner);
  // All weights start as zeros.
  void allocate();
  bool is_allocated() const { return is_allocated_; }

  const std::vector<Parameter>& all() const { return parameters_; }
  const ParameterTable& table() const { return net_.parameters; }
  const std::vector<ParameterUse>& of_layer(int layer) const { return table().of_layer(layer); }
  const std::map<LayerKey, int>& layers() const { return table().layers(); }
  const LayerKey& key_of(int layer) const { return table().key_of(layer); }

  // The FP32 arena. After the trainable floats come the others that passes may change, such as
  // running statistics, and then the frozen ones.
  float* weights() const { return elements<float>(full_); }
  Index trainable_floats() const { return trainable_floats_; }
  Index mutable_floats() const { return mutable_floats_; }
  // The net's StepMetrics follow these directly.
  float* gradients() const { return elements<float>(gradients_); }
  Index weight_bytes() const;
  Index gradient_bytes() const { return trainable_floats_ * size_of(DataType::Float32); }

  // Tells the compiler where the weights and the gradients lie.
  Bindings bindings() const;
  // A part of the trainable weights, and then the same part of their 16-bit copy if there is one.
  Values slices(Graph& graph, Index first, Index end) const;

  // These take an `arena` that is laid out like the gradients, or null for the weights. A parameter
  // that is not trainable has no part in such an arena, so it reads as zeros and ignores writes.
  Tensor read(const ParameterUse& use, const float* arena = nullptr) const;
  void write(const ParameterUse& use, const Tensor& values, float* arena = nullptr);
  // Like `read` and `write`, but the host holds only about 1 MiB of the values at a time. `arena`
  // must have a part for this parameter.
  void read_pieces(const ParameterUse& use, const float* arena, const ValueSink& sink) const;
  void write_pieces(const ParameterUse& use, float* arena, const ValueSource& source);
  // Writes weights that come from a file.
  void load(const ParameterUse& use, const ValueSource& source);
  // Counts all blobs of a layer as given.
  void mark_given(int layer);
  bool is_all_zero(const ParameterUse& use) const;

  // Runs `body` while the mutable weights have changed places with an array of the device.
  void while_swapped(float* other, const std::function<void()>& body);
  // Gives all ranks rank 0's weights and running statistics. All ranks call this together.
  void broadcast();

  // By label, the classes that the loaded weights were trained on, if those have names.
  std::vector<std::string> trained_classes;

 private:
  void plan();
  void place(const std::function<Buffer(Index bytes)>& provide);
  void swap(float* other);
  bool has_half_copies() const;  // Of the trainable weights.
  void refresh_half_copies();
  DataType half_type() const { return storage_of(executor_.precision()); }

  const NetInfo& net_;
  Executor& executor_;
  WeightAccess access_;
  std::vector<Parameter> parameters_;
  std::map<int, const Parameter*> owners_;  // Of the shared parameters, until allocate().
  bool is_allocated_ = false;

  Index trainable_floats_ = 0;
  Index mutable_floats_ = 0;
  Index full_count_ = 0;
  Index half_count_ = 0;
  Buffer full_;
  Buffer half_;
  Buffer gradients_;
};

}  // namespace lockstep::inline net
