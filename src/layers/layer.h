// What the built-in layers see beyond the public LayerContext, and how their types are registered.
#pragma once

#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>

#include "core/error.h"
#include "core/layout.h"
#include "data/dataset.h"
#include "graph/ops/decoding.h"
#include "layers/host_layer.h"
#include "layers/traits.h"
#include "lockstep/layer.h"
#include "proto/net.pb.h"

namespace lockstep::inline layers {

enum class ParameterRole {
  Learned,
  Frozen,     // Not learned, whatever its lr_mult.
  Statistic,  // Updated by its layer.
};

struct ParameterRequest {
  bool names_filler() const { return filler.ByteSizeLong() > 0; }
  // Whether zeros in it may come from nothing but a missing filler.
  bool starts_at_zero() const { return !names_filler() && default_value == 0; }

  Shape shape;
  proto::FillerParameter filler;  // As the net's description has it, which may be empty.
  Layout layout = Layout::Plain;
  ParameterRole role = ParameterRole::Learned;
  float default_value = 0;  // Every element starts at this if no filler is named.
  bool is_bias = false;     // If so, all zeros are a sound value for it, even when it is frozen.
  bool is_adapter = false;  // Whether it is a matrix of LoRA, which files keep apart from the base.
};

struct SourceRequest {
  Index batch_size;
  bool shuffle;
  Index most_skipped = 0;  // Caffe's rand_skip.
  bool skips_unreadable = false;
  bool packs = false;       // Whether the samples are texts, and batch_size is that of all ranks.
  Index pass_examples = 0;  // The most texts in a rank's pass, or 0 for any number.
  std::function<std::unique_ptr<Dataset>()> open;  // Called once for a net.
};

struct SourceBatch {
  const Dataset& source;
  Values fields;  // As a ReadingPlan lays them out.
  Index samples;
  // Whether it is mixed together with a paired layer. Its last fields are then a Mix and the
  // partners.
  bool shares_mix = false;
};

// What mixup or CutMix did to a batch: each sample's second label, and the weight of its own.
struct LabelMix {
  Value partner_labels;
  Value own_share;
};

// What a test needs of a metric that is no mean, and so cannot be averaged over batches.
struct MetricCounts {
  Value counts;                      // Summed over the ranks. A test adds up its batches' counts.
  Tensor (*compute)(const Tensor&);  // Computes the metric from that sum.
};

// What a net that generates text has in each program.
struct DecodingStep {
  DecodingRow row;
  Index cache_tokens;
  Index max_length = kExactInFloat;  // Of a text. A layer that cannot take so many lowers it.
  Value chosen = {};                 // The new tokens, if the net samples.
};

class Layer : public LayerContext, public AbstractBase {
 public:
  using LayerContext::parameter;

  virtual const proto::LayerParameter& config() const = 0;
  virtual bool synchronizes_batch_norm() const = 0;
  // Whether the ranks share one batch. The net is then refused if a layer mixes a rank's samples.
  virtual bool splits_global_batch() const = 0;

  virtual Value parameter(const ParameterRequest& request) = 0;
  Value bias(const Shape& shape, const proto::FillerParameter& filler) {
    return parameter({.shape = shape, .filler = filler, .is_bias = true});
  }
  virtual Value random(const Shape& shape, const Distribution& distribution) = 0;
  // Random numbers in the shape of x, which are the same on all ranks if x is.
  virtual Value random_like(Value x, const Distribution& distribution) = 0;
  // One random number for the whole global batch.
  virtual Value random_for_batch(const Distribution& distribution) = 0;

  // Empty unless the net packs texts or decodes. A rank then has one row of tokens, and this gives
  // each token's position in its own example. A layer that asks for it must keep the examples
  // apart.
  virtual Value packed_positions() = 0;
  // Only if it packs texts: the tokens of its longest example.
  virtual Index longest_example() const = 0;

  // Null unless the net decodes. A layer that asks for it must keep the row's texts apart.
  virtual DecodingStep* decoding() = 0;
  // Only if it decodes: an array in the precision's type that persists from step to step, and
  // starts with any bits.
  virtual Value cache(const Shape& shape) = 0;

  // Data that is the same on every pass.
  virtual Value fixed_data(const Tensor& contents) = 0;

  // Labels as indices below `limit`, with -1 for ignored ones. Any other label stops the run.
  virtual Value indices(Value labels, Index limit, std::optional<int> ignored) = 0;

  // Marks a top as this batch's value of a metric that is computed from counts.
  virtual Value counted_metric(Value top, const MetricCounts& metric) = 0;

  // Gives every rank the samples of all ranks.
  virtual Value gather(Value x) = 0;
  // Returns this rank's part of a gathered value.
  virtual Value scatter(Value x) = 0;

  // An array that starts as zeros and persists from one pass to the next. The backward pass must
  // not need the values that set_state replaces.
  virtual Value state(const Shape& shape) = 0;
  virtual void set_state(Value state, Value next) = 0;

  // A top that the caller fills, in this shape unless the caller asks for another.
  virtual Value input(int top, const Shape& shape) = 0;
  // This rank's number of samples, for a layer that makes them with this batch_size.
  virtual Index samples(Index batch_size) = 0;
  virtual SourceBatch read(const SourceRequest& request) = 0;
  virtual TopUse use_of(int top) const = 0;
  virtual int loader_threads() const = 0;
  // After each pass, appends the samples of all ranks to these datasets of an HDF5 file.
  virtual void write(const std::string& file, const std::map<std::string, Value>& datasets) = 0;

  // Marks a top as the labels of mixed samples, which only layers that know of that may read.
  virtual Value mixed(Value labels, const LabelMix& mix) = 0;
  virtual std::optional<LabelMix> mix_of(int bottom) const = 0;

  // Returns the tops of a layer that runs on the host. `make` is called once for a net.
  virtual Values run_on_host(const HostLayerMaker& make) = 0;
};

struct Arity {
  static constexpr int kMany = std::numeric_limits<int>::max();

  Arity(int exactly) : least(exactly), most(exactly) {}
  Arity(int from, int to) : least(from), most(to) {}

  int least;
  int most;
};

// A type's traits: either fixed ones, or a function of a layer's settings.
struct TraitsRule {
  TraitsRule(LayerTraits fixed = {})
      : of([fixed = std::move(fixed)](const proto::LayerParameter&) { return fixed; }) {}
  TraitsRule(LayerTraits (*rule)(const proto::LayerParameter&)) : of(rule) {}

  std::function<LayerTraits(const proto::LayerParameter&)> of;
};

struct LayerType {
  std::string name;
  std::function<Values(Layer&)> build;  // Tops past those that the file names are dropped.
  Arity bottoms = 1;
  Arity tops = 1;
  TraitsRule traits;
};

// One of these at namespace scope adds layer types as the library loads.
struct Registration {
  Registration(std::initializer_list<LayerType> types);
};

// Null if there is none.
const LayerType* find_layer_type(const std::string& name);
std::vector<std::string> layer_type_names();

// Throws Error for a setting that weighs samples or classes, if this type would ignore it.
void refuse_foreign_weighting(const proto::LayerParameter& layer);

}  // namespace lockstep::inline layers
