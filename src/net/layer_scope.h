// The net, as one layer's function sees it.
#pragma once

#include "net/host_layer.h"
#include "net/net_graph.h"

namespace lockstep::inline net {

class LayerScope final : public Layer {
 public:
  LayerScope(NetParts& net, const Request& request, NetGraph& result, int index, RandomKey key,
             Values bottoms, int top_count)
      : net_(net),
        request_(request),
        result_(result),
        index_(index),
        key_(key),
        bottoms_(std::move(bottoms)),
        top_count_(top_count) {}

  int parameter_count() const { return parameter_count_; }
  Blob as_blob(Value top) const;

  bool training() const override;
  const Values& bottoms() const override { return bottoms_; }
  int top_count() const override { return top_count_; }
  const proto::LayerParameter& config() const override;
  std::optional<std::string> setting(const std::string& name) const override;
  bool synchronizes_batch_norm() const override { return net_.settings.sync_batch_norm; }
  bool splits_global_batch() const override { return net_.settings.batch_is_global(); }

  Value parameter(const Shape& shape, const std::string& filler) override;
  Value parameter(const ParameterRequest& request) override;

  Value uniform(const Shape& shape) override;
  Value random(const Shape& shape, const Distribution& distribution) override;
  Value random_like(Value x, const Distribution& distribution) override;
  Value random_for_batch(const Distribution& distribution) override;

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
  int loader_threads() const override { return net_.settings.loader_threads; }
  void write(const std::string& file, const std::map<std::string, Value>& datasets) override;
  Value mixed(Value labels, const LabelMix& mix) override;
  std::optional<LabelMix> mix_of(int bottom) const override;

  // The tops of a layer that runs on the host.
  Values host(const HostLayerMaker& make);

 private:
  HostStep& host_step(const HostLayerMaker& make);
  void count_samples(const Shape& shape);
  OpenSource open(const SourceRequest& request);
  Index global_batch(Index batch_size) const;
  Value persistent_data(Shape shape);
  RandomKey random_key();
  Value as_share(Value value, Value divisor = {});
  BatchPart batch() const;
  Value shared_random(const Shape& shape, const Distribution& distribution, Index samples);

  NetParts& net_;
  const Request& request_;
  NetGraph& result_;
  int index_;
  RandomKey key_;
  Values bottoms_;
  int top_count_;
  int parameter_count_ = 0;
  int draws_ = 0;
  int gathers_ = 0;
  int states_ = 0;
  int means_ = 0;
  std::map<ValueId, Blob> marked_;  // What is known of the values that may become tops.
};

}  // namespace lockstep::inline net
