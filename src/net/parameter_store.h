// A net's weights and their gradients, in the memory of a device.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/net_info.h"
#include "core/lazy_tensor.h"
#include "graph/ops/sharding.h"
#include "runtime/executor.h"

namespace lockstep::inline net {

// What each rank holds only its share of. The values are those of the solver's `shard`.
enum class Sharding {
  None,
  Optimizer,  // The gradients, the history, and the FP32 weights behind 16-bit ones.
  Weights,    // Those, and the weights.
};

// A parameter's weights in one type, on this rank.
struct WeightCopy {
  explicit operator bool() const { return memory != nullptr; }
  TypedPointer numbers() const { return {memory.get(), type}; }

  Buffer memory;
  DataType type = DataType::Float32;
  bool is_share = false;  // Whether it has only this rank's share of them.
};

// If it has a slice, its request has the shape of that.
struct Parameter : ParameterInfo {
  bool is_sharded() const { return room > 0; }
  Shares shares() const { return {request.shape.count(), room}; }
  bool is_mutable() const { return trainable || is_written; }
  // Its size in the gradients and the histories.
  Index held_count() const { return is_sharded() ? room : padded_count(); }
  // Its only copy, or else the one that updates start from.
  const WeightCopy& master() const { return is_half(type) ? half : full; }
  // Null if its type has 16 bits.
  float* weights() const { return elements<float>(full.memory); }

  DataType type = DataType::Float32;  // That of its master copy.
  Index offset = 0;         // In the gradients, the histories and the average, if it is mutable.
  Index room = 0;           // Of each rank's share, if it is sharded.
  bool is_written = false;  // Whether passes change it, as they do running statistics.
  bool is_precise = false;  // Whether anything but a 16-bit product reads it.
  bool is_shared = false;   // Whether another net's store holds its weights.
  bool is_given = false;    // Whether a file or a script has replaced its initial values.
  bool is_base = false;     // Whether it is frozen beside adapters, and is as its file has it.
  WeightCopy full;          // In FP32, unless its type has 16 bits.
  WeightCopy half;          // In 16 bits, if that is its type or products read it so.
};

// Mutable weights that this rank updates, and that lie end to end.
struct WeightRun {
  Index offset;  // In the gradients, the histories and the average.
  Index floats;
  float* weights;
  TypedPointer half;         // The same weights in 16 bits, if the trainable ones have such copies.
  const Parameter* sharded;  // Set if the run is this rank's share of one parameter.
};

enum class WeightAccess {
  Training,
  ReadOnly,  // For inference. Nothing is trainable, and any number of threads may read the weights.
};

// A store is set up in steps. The constructor plans it, so its sizes are known but its addresses
// are placeholders. shard() and share_weights() may then change the plan, allocate() takes memory,
// and write() or load() gives it values.
//
// Weights lie in one FP32 arena and one 16-bit arena. The gradients and the optimizer's histories
// have the shares of the sharded parameters and then the other trainable ones, each kind in the
// order in which backward finishes them. So a gradient bucket and its update are slices. Only a
// trainable parameter is ever kept in both widths, and only on a device whose products cannot round
// it as they read it. Convolution weights are channels-last here, but all reads and writes take
// Caffe's order.
//
// The true values of a sharded parameter are in the ranks' shares. Where a rank also holds it
// whole, its share is a part of that copy, and gather() brings the rest up to date.
class ParameterStore {
 public:
  ParameterStore(const NetInfo& net, Executor& executor, WeightAccess access);
  ParameterStore(const ParameterStore&) = delete;
  ParameterStore& operator=(const ParameterStore&) = delete;

  // The smallest parameters stay whole, and so do those that passes write.
  void shard(Sharding sharding);
  Sharding sharding() const { return sharding_; }
  // From now on, the layers that `owner` has too use its weights. Before allocate(), such
  // parameters take no memory here and are not trainable, and `owner` must be allocated first.
  // Afterwards they keep gradients of their own. Throws Error, and changes nothing, if a layer's
  // shapes differ.
  void share_weights(const ParameterStore& owner);
  // All weights start as zeros.
  void allocate();
  bool is_allocated() const { return is_allocated_; }
  // Whether any of its parameters is sharded, here or in the store that it shares it with.
  bool has_shares() const { return std::ranges::any_of(parameters_, &Parameter::is_sharded); }

  const std::vector<Parameter>& all() const { return parameters_; }
  const ParameterTable& table() const { return net_.parameters; }
  const std::vector<ParameterUse>& of_layer(int layer) const { return table().of_layer(layer); }
  const std::map<LayerKey, int>& layers() const { return table().layers(); }
  const LayerKey& key_of(int layer) const { return table().key_of(layer); }

  // The mutable floats are the trainable ones, and then those that passes write.
  Index trainable_floats() const { return trainable_floats_; }
  Index mutable_floats() const { return mutable_floats_; }
  // The net's StepMetrics follow these directly.
  float* gradients() const { return elements<float>(gradients_); }
  Index weight_bytes() const;
  Index gradient_bytes() const { return trainable_floats_ * size_of(DataType::Float32); }

  // Tells the compiler where the weights and the gradients lie.
  Bindings bindings() const;
  // The weights of the mutable floats [first, end), which are whole parameters.
  std::vector<WeightRun> runs(Index first, Index end) const;
  // The copies of a sharded parameter that this rank holds whole, with room for all shares.
  Values whole_copies(Graph& graph, const Parameter& parameter) const;

  // These are in parameter_transfer.cpp. They take an `arena` that is laid out like the gradients,
  // or null for the weights. A parameter that is not trainable has no part in such an arena, so it
  // reads as zeros and ignores writes. Outside on_root(), a rank writes only what it holds of a
  // sharded parameter, and reading one throws Error.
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
  // If the net has adapters, counts its given frozen weights as their base, until they are written.
  // Returns whether any was not counted before.
  bool mark_base();
  // For a sharded parameter, all ranks call this together.
  bool is_all_zero(const ParameterUse& use) const;
  // All ranks call this together, and rank 0 runs `body`. Meanwhile its reads and writes reach the
  // other ranks' shares: of the weights, the gradients, and each rank's own `arenas`.
  void on_root(std::vector<float*> arenas, const std::function<void()>& body);

  // These take an array of the device that is laid out like the mutable floats.
  void copy_weights_to(float* other) const;
  // Runs `body` while the weights have changed places with that array. If the store is sharded, all
  // ranks call this together.
  void while_swapped(float* other, const std::function<void()>& body);
  // Gives all ranks rank 0's weights and running statistics, but for their own shares. All ranks
  // call this together, as they do the next.
  void broadcast();
  // Updates the whole copies of sharded parameters, if an exception has left them behind.
  void gather();

  // By label, the classes that the loaded weights were trained on, if those have names.
  std::vector<std::string> trained_classes;

 private:
  // The elements of an arena, of which those in [first_whole, end_whole) are not sharded.
  struct Arena {
    Buffer memory;
    Index count = 0;
    Index first_whole = 0;
    Index end_whole = 0;
  };
  // Some elements of a parameter, in the order in which they are stored.
  struct Piece {
    int parameter;
    Index first;
    Index count;
  };

  void plan();
  std::vector<Parameter*> arena_order();
  void lay_out_copies();
  void place(const std::function<Buffer(Index bytes)>& provide);
  void swap(float* other);
  bool has_half_copies() const;  // Of the trainable weights.
  DataType half_type() const { return storage_of(executor_.precision()); }
  int rank() const { return executor_.group().rank(); }

  Piece held_part(Piece piece, int holder) const;
  std::vector<float> download(Piece piece, const float* arena) const;
  void upload(Piece piece, float* arena, std::span<const float> values);
  std::vector<float> collect(Piece piece, const float* arena) const;
  void send_request(int holder, Piece piece, const float* arena,
                    std::span<const float> values) const;
  void serve_root(const std::vector<float*>& arenas);

  const NetInfo& net_;
  Executor& executor_;
  WeightAccess access_;
  Sharding sharding_ = Sharding::None;
  std::vector<Parameter> parameters_;
  std::map<int, const Parameter*> owners_;  // Of the shared parameters, until allocate().
  bool is_allocated_ = false;
  bool is_gathered_ = true;
  std::vector<float*> served_;  // Within on_root(), the arenas that it reaches.

  Index sharded_floats_ = 0;
  Index trainable_floats_ = 0;
  Index mutable_floats_ = 0;
  Arena full_;
  Arena half_;
  Buffer gradients_;
};

}  // namespace lockstep::inline net
