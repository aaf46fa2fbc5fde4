#include <algorithm>
#include <functional>

#include "graph/ops/collective.h"
#include "graph/passes/passes.h"

namespace lockstep::inline graph {
namespace {

// For each value, one past the last node that reads the value or a view of it.
std::vector<std::size_t> last_uses(const Graph& graph) {
  std::vector<std::size_t> ends(graph.value_count());
  for (std::size_t i = graph.nodes.size(); i > 0; --i) {
    const Node& node = graph.nodes[i - 1];
    const std::size_t end = node.op->is_view() ? std::max(i, ends[node.outputs[0]]) : i;
    for (const ValueId input : node.inputs) ends[input] = std::max(ends[input], end);
  }
  return ends;
}

bool lies_in(const ValueInfo& value, const ValueInfo& slice) {
  constexpr std::less<const void*> kBefore;
  return value.storage == Storage::External && !kBefore(value.address, slice.address) &&
         kBefore(value.address, static_cast<const std::byte*>(slice.address) + slice.bytes());
}

}  // namespace

void schedule_buckets(Graph& graph, const std::vector<Bucket>& buckets) {
  const std::vector<std::size_t> ends = last_uses(graph);
  std::vector<Node> unscheduled = std::exchange(graph.nodes, {});
  std::size_t taken = 0;
  const auto take_until = [&](std::size_t end) {
    for (; taken < end; ++taken) graph.nodes.push_back(std::move(unscheduled[taken]));
  };
  const auto in_background = [&](const std::function<void()>& add) {
    const std::size_t first = graph.nodes.size();
    add();
    for (Node& node : std::span(graph.nodes).subspan(first)) {
      node.run_on = RunOn::LastPass;
      node.stream_id = StreamId::Background;
    }
  };
  Value travelling;
  const auto finish = [&](const Bucket& bucket) {
    for (const Value weights : bucket.updated) {
      for (ValueId id = 0; id < std::ssize(ends); ++id) {
        if (lies_in(graph[id], info(weights))) take_until(ends[id]);
      }
    }
    in_background([&] {
      if (travelling.id() != bucket.slice.id()) store(travelling, bucket.slice);
      if (bucket.update) bucket.update();
    });
  };

  // The wait for a bucket's all-reduce comes only when the next bucket starts. Otherwise a host
  // that runs the exchange itself would block on it at once.
  for (const Bucket& bucket : buckets) {
    for (const Value member : bucket.members) take_until(ends[member.id()]);
    if (travelling) finish(*(&bucket - 1));
    travelling = bucket.slice;
    if (graph.ranks() == 1) continue;
    in_background([&] {
      if (bucket.travels_as != DataType::Float32) {
        travelling = graph.declare({.shape = bucket.slice.shape(),
                                    .type = bucket.travels_as,
                                    .storage = Storage::Persistent});
        store(bucket.slice, travelling);
      }
      all_reduce_in_place(travelling, bucket.name);
    });
  }
  take_until(unscheduled.size());
  finish(buckets.back());
}

}  // namespace lockstep::inline graph
