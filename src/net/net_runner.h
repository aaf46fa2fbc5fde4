// Runs a net over its data: each pass gets the next batch, the host layers' tops and the caller's
// arrays.
#pragma once

#include <optional>

#include "net/blob_cache.h"
#include "proto/solver.pb.h"

namespace lockstep::inline net {

struct RunnerOptions {
  bool writes_outputs = true;  // Whether HDF5Output layers write their files.
  // Whether only other blobs than losses and metrics are read, so that labels may be placeholders.
  bool extracts_features = false;
};

// A net has one runner, which it outlives. All ranks make each call together. The runner completes
// the keys that it is given with the shapes of each batch, so one key serves for all passes.
class NetRunner {
 public:
  explicit NetRunner(Net& net, const RunnerOptions& options = {});
  ~NetRunner() { net_.executor().synchronize_noexcept(); }

  Net& net() const { return net_; }
  NetLoader& loader() { return loader_; }
  const BatchCursor& cursor() const { return loader_.cursor(); }
  // From the first call on, or if the net has host layers, all passes take their inputs from this
  // cache.
  BlobCache& blobs();
  // Whether shapes may change from pass to pass, and from rank to rank.
  bool varies() const;

  // Runs one pass over the next batch, and waits for it. Throws Error if it has met a bad label.
  // `inputs.tops` are those of Input layers, in any shapes. They may be integers or packed images.
  PassResult run(const ProgramKey& key = {}, const PassInputs& inputs = {},
                 const MicroStep& step = {});
  // Enqueues the passes of an iteration: iter_size of them, or those of a packed batch. Where a
  // loss's divisor needs it, it first reads all their batches and counts them. Unless
  // `may_recompute`, nobody will ask blobs() for what the last pass does not keep.
  PendingMetrics enqueue_iteration(ProgramKey key, MicroStep step = {}, bool may_recompute = true);
  // The program of the latest pass.
  const CompiledNet& last_program() const { return *last_; }

  // From now on, samples are shuffled and random numbers are drawn as in a net made with this key.
  void reseed(RandomKey key);

  // What the net carries from one pass to the next, besides its parameters and the cursor: the
  // states of recurrent and host layers, and how far files have been written. These are in
  // carried_state.cpp.
  proto::CarriedState carried_state();
  // Returns to an earlier carried_state() of this rank.
  void rewind(const proto::CarriedState& state);
  // Goes on from the states of a job with any number of ranks.
  void resume(const std::vector<proto::CarriedState>& by_rank);

 private:
  void describe_inputs(const PassInputs& inputs, ProgramKey& key) const;
  void cache_inputs(const PassInputs& inputs);
  std::shared_ptr<const CompiledNet> compile_next(ProgramKey key, const PassInputs& inputs);
  PendingMetrics enqueue(const ProgramKey& key, const PassInputs& inputs, MicroStep step,
                         bool may_recompute);
  PendingMetrics enqueue_passes(const ProgramKey& key, MicroStep step, bool may_recompute);
  void count_divisors();

  Net& net_;
  NetLoader loader_;
  SinkWriter sinks_;
  std::optional<BlobCache> blobs_;
  std::shared_ptr<const CompiledNet> last_;
};

}  // namespace lockstep::inline net
