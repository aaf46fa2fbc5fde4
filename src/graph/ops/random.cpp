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
    node.launch(RandomFill{.result = node.output().floats(),
                           .pass = node.target().pass,
                           .key = key_,
                           .distribution = distribution_,
                           .first_sample = batch_.first,
                           .sample_size = count / samples},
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

}  // namespace lockstep::inline graph
