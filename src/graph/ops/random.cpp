#include "graph/ops/random.h"

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

class RandomOp final : public ChannelsLastOp {
 public:
  RandomOp(const Distribution& distribution, RandomKey key, const BatchPart& batch)
      : distribution_(distribution), key_(key), batch_(batch) {}

  void lower(Lowering& node) const override {
    const Index count = node.output().shape().count();
    const Index samples = batch_.count > 0 && count % batch_.count == 0 ? batch_.count : 1;
    const bool is_by_token = node.input_count() > 0;
    node.launch(RandomFill{.result = node.output().floats(),
                           .pass = node.target().pass,
                           .key = key_,
                           .distribution = distribution_,
                           .first_sample = batch_.first,
                           .sample_size = count / samples,
                           .examples = is_by_token ? node.input(0).floats() : nullptr,
                           .positions = is_by_token ? node.input(1).floats() : nullptr},
                {samples, count / samples});
  }

 private:
  Distribution distribution_;
  RandomKey key_;
  BatchPart batch_;
};

}  // namespace

bool draws_numbers(const Node& node) { return node.as<RandomOp>() != nullptr; }

Value random(Graph& graph, const Shape& shape, const Distribution& distribution, RandomKey key,
             const BatchPart& batch) {
  return graph.add(std::make_shared<RandomOp>(distribution, key, batch), {}, shape);
}

Value random_by_token(const Shape& shape, const Distribution& distribution, RandomKey key,
                      Value examples, Value positions) {
  const Index tokens = shape[1];
  const auto op = std::make_shared<RandomOp>(distribution, key, BatchPart{0, tokens, tokens});
  return reshape(examples.graph().add(op, {examples, positions}, Shape{tokens, shape.count(2)}),
                 shape);
}

}  // namespace lockstep::inline graph
