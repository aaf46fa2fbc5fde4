// A net's sources and sinks at work.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "distributed/process_group.h"
#include "net/compiled_net.h"
#include "net/hdf5_output.h"
#include "net/rewindable_prefetcher.h"

namespace lockstep::inline net {

class NetData {
 public:
  NetData(NetParts& net, const NetGraph& outline, Executor& executor, ProcessGroup& world);

  // By layer, those of the batch at the cursor that differ from the source's first sample's.
  std::map<int, Fields> unusual_fields(const BatchCursor& cursor);

  // Where that of such a layer comes from.
  std::string next_sample(int layer);

  // Waits for the batch at the cursor, and shows each top that it holds as it is.
  using Inspector = std::function<void(int layer, int top, std::span<const float> values)>;
  void inspect_next(const BatchCursor& cursor, const Inspector& inspect);

  // Before and after a pass over the batch at the cursor. All ranks call the second together.
  void deliver(const CompiledNet& program, const BatchCursor& cursor);
  void write_out(const CompiledNet& program);
  // The next batch may be any.
  void stop() { feeds_.clear(); }

  // By layer. Only rank 0 has any.
  std::map<int, Hdf5Output>& outputs() { return outputs_; }

  // The batches that are delivered between these two are then delivered again.
  void mark(const BatchCursor& cursor);
  void rewind();

  // Gives a MemoryData layer its samples.
  void assign(const std::string& layer, Tensor data, Tensor labels);

  // Of this rank, so far.
  double starved_seconds() const { return record_.starved_seconds; }

  // All ranks call these together.
  //
  // Logs the samples that were skipped since the last call, and returns how many there were in all.
  Index report_skipped();
  // Reads all samples of all sources, and returns a line for each bad one.
  std::vector<std::string> find_bad_samples(const NetGraph& outline);

 private:
  void start(const BatchCursor& cursor);
  auto& feed_of(int layer) { return feeds_.at(net_.sources.at(layer).paired.front()); }
  // Where this layer's fields start among those of its feed's batches.
  Index first_field(int layer) const;
  // The batch of this layer and of those that it is paired with.
  void deliver_paired(const CompiledNet& program, int layer);
  // Like at(), but it makes the place only after a fault, since it runs on every pass.
  template <class Body>
  decltype(auto) in_layer(int layer, Body body) const;

  NetParts& net_;
  Executor& executor_;
  ProcessGroup& world_;
  LoaderStats record_;
  std::map<int, RewindablePrefetcher> feeds_;  // By layer. Paired layers share that of the first.
  std::vector<float*> destinations_;
  std::map<int, Hdf5Output> outputs_;
  std::set<std::string> reported_;
  Index skipped_ = 0;
};

}  // namespace lockstep::inline net
