#include "graph/ops/decoding.h"

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

class CachedAttentionOp final : public Op {
 public:
  enum Input { kQuery, kKey, kValue, kCache, kPositions, kCacheRows };

  explicit CachedAttentionOp(Index window) : window_(window) {}

  std::optional<Layout> layout() const override { return Layout::Plain; }
  bool modifies(int input) const override { return input == kCache; }
  bool passes_type(int input) const override { return input == kValue; }
  bool takes_half(int input) const override { return input <= kCache; }

  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override {
    const bool has_heads = input < kCache ? axis == 2 : input == kCache && axis == 1;
    if (!has_heads) return {};
    return {.kind = AxisRole::Heads, .axis = 2, .heads = graph[node.inputs[kCache]].shape[1]};
  }

  void lower(Lowering& node) const override {
    const Shape& cache = node.input(kCache).shape();
    const Shape& queries = node.input(kQuery).shape();
    node.call(
        node.target().device.plan_cached_attention({.tokens = queries[1],
                                                    .heads = queries[2] / cache[3],
                                                    .groups = cache[1],
                                                    .head_size = cache[3],
                                                    .window = window_,
                                                    .capacity = cache[2],
                                                    .query = node.input(kQuery).numbers(),
                                                    .key = node.input(kKey).numbers(),
                                                    .value = node.input(kValue).numbers(),
                                                    .output = node.output().numbers(),
                                                    .cache = node.input(kCache).numbers(),
                                                    .positions = node.input(kPositions).floats(),
                                                    .rows = node.input(kCacheRows).floats()}));
  }

 private:
  Index window_;
};

// Its second output is only scratch memory.
class SamplerOp final : public Op {
 public:
  enum Input { kLogits, kHistory, kTokens, kCacheRows, kSampling };

  std::optional<Layout> layout() const override { return Layout::Plain; }
  bool modifies(int input) const override { return input == kHistory; }
  bool takes_half(int input) const override { return input == kLogits; }

  void lower(Lowering& node) const override {
    const Shape& logits = node.input(kLogits).shape();
    float* const history = node.input(kHistory).floats();
    node.launch(
        RecordTokens{{}, node.input(kTokens).floats(), node.input(kCacheRows).floats(), history},
        {1, node.input(kTokens).shape().count()});
    node.launch(
        SampleTokens{.logits = node.input(kLogits).numbers(),
                     .settings = static_cast<const SamplingRow*>(node.input(kSampling).address),
                     .history = history,
                     .scratch = node.output(1).floats(),
                     .tokens = node.output(0).floats(),
                     .vocabulary = logits[1]},
        {logits[0], logits[1]});
  }
};

}  // namespace

Value cached_attention(Value query, Value key, Value value, Value cache, const DecodingRow& row,
                       Index window) {
  return query.graph().add(std::make_shared<CachedAttentionOp>(window),
                           {query, key, value, cache, row.positions, row.cache_rows},
                           query.shape());
}

Value sample_tokens(Value logits, Value history, const DecodingRow& row) {
  const Shape& shape = logits.shape();
  return logits.graph().add(std::make_shared<SamplerOp>(),
                            {logits, history, row.tokens, row.cache_rows, row.sampling},
                            {{{shape[0]}}, {{shape[0], 2, shape[1]}}})[0];
}

bool is_sampler(const Node& node) { return node.as<SamplerOp>() != nullptr; }

}  // namespace lockstep::inline graph
