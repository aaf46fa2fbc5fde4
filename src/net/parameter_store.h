// A net's weights and gradients, in flat arenas that are ordered as backward finishes them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/lazy_tensor.h"
#include "formats/caffe/blob.h"
#include "layers/layer.h"
#include "runtime/executor.h"

namespace lockstep::inline net {

struct Parameter {
  Index padded_count() const;
  // From its filler, or else its default value.
  Tensor first_values() const;

  ParameterRequest request;
  proto::ParamSpec spec;
  RandomKey key;
  bool learned = false;          // If not, it has no gradient and no history.
  bool borrowed = false;         // From the training net.
  bool is_given = false;         // Whether a file or a script has replaced its first values.
  Index offset = 0;              // In every arena.
  float* weights = nullptr;      // Null for a matrix of a frozen net in a narrow precision.
  void* half_weights = nullptr;  // In a narrow precision.
};

// A layer's blob: a parameter, which other layers may share under other shapes.
struct ParameterUse {
  int parameter;
  Shape shape;
};

// Layers are matched by name, and those of one name by their order.
using LayerKey = std::pair<std::string, int>;

class ParameterStore {
 public:
  ParameterStore(Executor& executor, const ParameterStore* lender)
      : executor_(executor), lender_(lender) {}
  ParameterStore(const ParameterStore&) = delete;
  ParameterStore& operator=(const ParameterStore&) = delete;

  // Adds a layer's blob the first time that it is asked for.
  const ParameterUse& use(int layer, const proto::LayerParameter& config, int blob,
                          const ParameterRequest& request, RandomKey key);

  // Either ends the adding. `learns_all` gives a gradient even to blobs whose lr_mult is 0.
  void allocate(bool learns_all, Index report_floats);
  // For inference: no gradients, and in a narrow precision no matrix in 32 bits.
  void allocate_frozen(Index report_floats);
  void fill();
  // Takes the weights of the layers that `lender` has too. Unlike the constructor's lender, it
  // comes once they are allocated, so they keep gradients of their own.
  void borrow(const ParameterStore& lender);
  // The values that a layer's description holds, if it holds any.
  std::vector<StoredBlob> inline_blobs(int layer, const proto::LayerParameter& config) const;
  void take_inline(int layer, const proto::LayerParameter& config);

  // In the order of first use, which is that of a snapshot's history.
  const std::vector<Parameter>& all() const { return parameters_; }
  const std::vector<ParameterUse>& of_layer(int layer) const;
  std::vector<ParameterUse> all_uses() const;
  // The layers that have blobs.
  const std::map<LayerKey, int>& layers() const { return layers_; }

  const LayerKey& key_of(int layer) const { return keys_.at(layer); }
  // The one with the largest blob, or 0.
  int largest_layer() const;

  // Learned parameters come first.
  float* weights() const { return elements<float>(weights_); }
  float* gradients() const { return elements<float>(gradients_); }
  // What follows the gradients, laid out as net/report.h says.
  float* report() const { return gradients() + learned_floats_; }
  Index report_floats() const { return report_floats_; }
  float* fault_detail() const { return report() + report_floats_; }
  Index learned_floats() const { return learned_floats_; }
  Index floats() const { return floats_; }

  Index weight_bytes() const;
  // A part of the weights, and then of their narrow copy if there is one.
  Values slices(Graph& graph, Index first, Index end) const;
  // Brings a part of that copy up to date.
  void narrow(Index first, Index end);
  // Replaces all weights, as they lie.
  void assign(std::span<const float> values);
  // Exchanges all weights with an array of the device that is laid out like them.
  void swap(float* arena);

  // In Caffe's order. `arena` is laid out like the gradients; without one, these are the weights.
  Tensor read(const ParameterUse& use, const float* arena = nullptr) const;
  void write(const ParameterUse& use, const Tensor& values, float* arena = nullptr);
  // Writes weights that come from a file.
  void load(const ParameterUse& use, const ValueSource& source);
  // Counts all blobs of a layer as given.
  void mark_given(int layer);
  bool is_all_zero(const ParameterUse& use) const;
  // Like `read` and `write`, but the host holds only about 1 MiB of the values at a time. `arena`
  // must have a part for this parameter.
  void read_pieces(const ParameterUse& use, const float* arena, const ValueSink& sink) const;
  void write_pieces(const ParameterUse& use, float* arena, const ValueSource& source);

  // By label, the classes that the loaded weights were trained on, if those have names.
  std::vector<std::string> trained_classes;

 private:
  int share(int owner, const proto::ParamSpec& spec, const Shape& shape);
  const Parameter* lent(int layer, int blob, const Shape& shape) const;
  void allocate_arenas(Index report_floats);

  TypedPointer half_weights() const { return {half_.get(), storage_of(executor_.precision())}; }

  Executor& executor_;
  const ParameterStore* lender_;
  std::vector<Parameter> parameters_;
  std::map<int, std::vector<ParameterUse>> uses_;
  std::map<LayerKey, int> layers_;
  std::map<int, LayerKey> keys_;
  std::map<std::string, int> shared_;
  Buffer weights_;
  Buffer gradients_;
  Buffer half_;
  Index learned_floats_ = 0;
  Index floats_ = 0;
  Index report_floats_ = 0;
  Index half_count_ = 0;
};

}  // namespace lockstep::inline net
