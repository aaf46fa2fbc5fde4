// What a layer's function works with while it adds its ops to a net's graph.
#pragma once

#include "compiler/net_info.h"

namespace lockstep::inline compiler {

// What all layers of one graph are built from, and into.
struct BuildContext {
  const NetInfo& net;
  const ProgramKey& key;
  const Bindings& bindings;
  ForwardGraph& result;
  // The same as `net` during declare_layers, and otherwise null: no later graph changes the net.
  NetInfo* declared = nullptr;
  Datasets opened;
};

class LayerBuilder final : public Layer {
 public:
  LayerBuilder(const BuildContext& build, int index, RandomKey random, Values bottoms,
               int top_count)
      : build_(build),
        net_(build.net),
        key_(build.key),
        result_(build.result),
        index_(index),
        random_(random),
        bottoms_(std::move(bottoms)),
        top_count_(top_count) {}

  int parameter_count() const { return parameter_count_; }
  Blob as_blob(Value top) const;

  bool training() const override;
  const Values& bottoms() const override { return bottoms_; }
  int top_count() const override { return top_count_; }
  const proto::LayerParameter& config() const override;
  std::optional<std::string> setting(const std::string& name) const override;
  bool synchronizes_batch_norm() const override { return net_.options.sync_batch_norm; }
  bool splits_global_batch() const override { return net_.options.batch_is_global(); }

  Value parameter(const Shape& shape, const std::string& filler) override;
  Value parameter(const ParameterRequest& request) override;

  Value uniform(const Shape& shape) override;
  Value random(const Shape& shape, const Distribution& distribution) override;
  Value random_like(Value x, const Distribution& distribution) override;
  Value random_for_batch(const Distribution& distribution) override;

  Value packed_positions() override;
  Index longest_example() const override { return std::ranges::max(net_.packing()->lengths); }
  DecodingStep* decoding() override;
  Value cache(const Shape& shape) override;

  Value mean_over_ranks(Value total, Operand count) override;
  Value sum_over_ranks(Value total) override;
  Value indices(Value labels, Index limit, std::optional<int> ignored) override;

  Value counted_metric(Value top, const MetricCounts& metric) override;
  Value gather(Value x) override;
  Value scatter(Value x) override;
  Value state(const Shape& shape) override;
  void set_state(Value state, Value next) override;

  Value fixed_data(const Tensor& contents) override;
  Value input(int top, const Shape& shape) override;
  Index samples(Index batch_size) override;
  SourceBatch read(const SourceRequest& request) override;
  TopUse use_of(int top) const override;
  int loader_threads() const override { return net_.options.loader_threads; }
  void write(const std::string& file, const std::map<std::string, Value>& datasets) override;
  Value mixed(Value labels, const LabelMix& mix) override;
  std::optional<LabelMix> mix_of(int bottom) const override;
  Values run_on_host(const HostLayerMaker& make) override;

 private:
  HostStep& host_step(const HostLayerMaker& make);
  void count_samples(const Shape& shape);
  OpenDataset open(const SourceRequest& request);
  Index count_packed_batch(Index batch_size);
  Index global_batch(Index batch_size) const;
  Placement placement_of_bottoms() const;
  RandomKey random_key();
  Value as_partial(Value value, Value divisor = {});
  BatchPart batch() const;
  Value shared_random(const Shape& shape, const Distribution& distribution, Index samples);

  const BuildContext& build_;
  const NetInfo& net_;
  const ProgramKey& key_;
  ForwardGraph& result_;
  int index_;
  RandomKey random_;
  Values bottoms_;
  int top_count_;
  int parameter_count_ = 0;
  int draws_ = 0;
  int gathers_ = 0;
  int states_ = 0;
  int means_ = 0;
  std::map<ValueId, Blob> marked_;  // What is known of the values that may become tops.
};

}  // namespace lockstep::inline compiler
