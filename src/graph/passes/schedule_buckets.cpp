#include <algorithm>
#include <functional>

#include "graph/ops/collective.h"
#include "graph/ops/sharding.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

// Two whole gradients of sharded parameters are held at once only if they are at most one such part
// of all of them.
constexpr Index kPartsInFlight = 16;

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

// For each destination of a store, the node that computes what is stored, or else the store.
std::vector<std::size_t> stored_computations(const Graph& graph) {
  const std::vector<ValueId> viewed = viewed_values(graph);
  std::vector<std::size_t> places(graph.value_count());
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    for (const ValueId output : node.outputs) places[output] = i;
    if (node.as<StoreOp>() == nullptr) continue;
    const ValueId source = viewed[node.inputs[StoreOp::kSource]];
    places[node.inputs[StoreOp::kDestination]] =
        graph[source].storage == Storage::Transient ? places[source] : i;
  }
  return places;
}

bool lies_in(const ValueInfo& value, const ValueInfo& slice) {
  constexpr std::less<const void*> kBefore;
  return value.storage == Storage::External && !kBefore(value.address, slice.address) &&
         kBefore(value.address, static_cast<const std::byte*>(slice.address) + slice.bytes());
}

class BucketScheduler {
 public:
  explicit BucketScheduler(Graph& graph)
      : graph_(graph),
        ends_(last_uses(graph)),
        computations_(stored_computations(graph)),
        unscheduled_(std::exchange(graph.nodes, {})) {}

  // The wait for a bucket's exchange comes only when the next bucket starts. Otherwise a host that
  // runs the exchange itself would block on it at once.
  void run(const std::vector<Bucket>& buckets) {
    Index sharded = 0;
    for (const Bucket& bucket : buckets) sharded += whole_gradient_size(bucket);
    for (const Bucket& bucket : buckets) {
      if (started_ != nullptr && bucket.share &&
          whole_gradient_size(*started_) + whole_gradient_size(bucket) > sharded / kPartsInFlight) {
        take_until(computations_[bucket.gradients.id()]);
        finish();
      }
      for (const Value member : bucket.members) take_until(ends_[member.id()]);
      finish();
      start(bucket);
    }
    take_until(unscheduled_.size());
    finish();
  }

 private:
  static Index whole_gradient_size(const Bucket& bucket) {
    return bucket.share ? bucket.gradients.shape().count() : 0;
  }

  // A whole gradient is gone after its pass, so it cannot wait for the last.
  static RunOn passes_of(const Bucket& bucket) {
    return bucket.share ? RunOn::EveryPass : RunOn::LastPass;
  }

  void take_until(std::size_t end) {
    for (; taken_ < end; ++taken_) graph_.nodes.push_back(std::move(unscheduled_[taken_]));
  }

  void in_background(RunOn run_on, const std::function<void()>& add) {
    const std::size_t first = graph_.nodes.size();
    add();
    for (Node& node : std::span(graph_.nodes).subspan(first)) {
      node.run_on = run_on;
      node.stream_id = StreamId::Background;
    }
  }

  void start(const Bucket& bucket) {
    started_ = &bucket;
    travelling_ = bucket.gradients;
    if (graph_.ranks() == 1) return;
    in_background(passes_of(bucket), [&] {
      if (bucket.travels_as != DataType::Float32) {
        travelling_ = graph_.declare({.shape = bucket.gradients.shape(),
                                      .type = bucket.travels_as,
                                      .layout = info(bucket.gradients).layout,
                                      .storage = bucket.travels_in});
        store(bucket.gradients, travelling_);
      }
      bucket.share ? reduce_shares_in_place(travelling_, bucket.share.shape().count(), bucket.name)
                   : all_reduce_in_place(travelling_, bucket.name);
    });
  }

  void finish() {
    if (started_ == nullptr) return;
    const Bucket& bucket = *std::exchange(started_, nullptr);
    for (const Value weights : bucket.updated) {
      for (ValueId id = 0; id < std::ssize(ends_); ++id) {
        if (lies_in(graph_[id], info(weights))) take_until(ends_[id]);
      }
    }
    in_background(passes_of(bucket), [&] {
      if (bucket.share) return store_share(travelling_, bucket.share, bucket.accumulates);
      if (travelling_.id() != bucket.gradients.id()) store(travelling_, bucket.gradients);
    });
    if (bucket.update) in_background(RunOn::LastPass, bucket.update);
  }

  Graph& graph_;
  std::vector<std::size_t> ends_;
  std::vector<std::size_t> computations_;
  std::vector<Node> unscheduled_;
  std::size_t taken_ = 0;
  const Bucket* started_ = nullptr;  // The one that is on its way.
  Value travelling_;
};

}  // namespace

void schedule_buckets(Graph& graph, const std::vector<Bucket>& buckets) {
  BucketScheduler(graph).run(buckets);
}

}  // namespace lockstep::inline graph
