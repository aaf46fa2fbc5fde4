#include "solver/token_speed.h"

#include "graph/passes/rewriting.h"

namespace lockstep::inline solver {
namespace {

// A product runs forward, once more for its input's gradient, and again if its weights learn.
double flops_per_token(const NetInfo& net) {
  const ForwardGraph& forward = net.forward();
  std::map<ValueId, int> products_with;
  for (int i = 0; const Value weights : forward.parameters)
    products_with[weights.id()] = net.parameters.all()[i++].trainable ? 3 : 2;
  const std::vector<ValueId> viewed = viewed_values(forward.graph);
  double multiply_adds = 0;
  for (const Node& node : forward.graph.nodes) {
    if (product_of(node) != nullptr)
      multiply_adds +=
          products_with[viewed[node.inputs[1]]] * node.op->multiply_adds(forward.graph, node);
  }
  return 2 * multiply_adds / static_cast<double>(net.packing()->limits.tokens);
}

}  // namespace

std::string token_speed_text(const Net& net, double tokens_per_second) {
  std::string speed = fmt::format("{:.0f} tokens/s", tokens_per_second);
  const std::optional<double> peak = net.executor().device().peak_flops(net.executor().precision());
  if (!peak) return speed;
  return fmt::format(
      "{}, {:.0f}% of the peak", speed,
      100 * tokens_per_second * flops_per_token(net.info()) / (*peak * net.world().size()));
}

}  // namespace lockstep::inline solver
