// Holds a net's tops between programs, so that its layers can run a range at a time.
#pragma once

#include <set>

#include "net/net_loader.h"
#include "net/recording.h"
#include "net/saved_statistics.h"
#include "net/sink_writer.h"

namespace lockstep::inline net {

struct CachedBlob : TensorRef {
  bool is_stale = false;  // Its layer has run, but no program has kept the values.
  bool is_given = false;  // The caller has replaced what its layer gave.
};

// Why a range of layers runs.
enum class RunMode {
  Normal,         // The one run of these layers that has effects, such as on running statistics.
  FeedHostLayer,  // A run before the normal one, since a host layer needs their tops.
  RecomputeAllRanks,  // A run after the normal one, which all ranks make together.
  RecomputeLocal,     // The same on this rank alone, so the layers must not have collectives.
};

// Host layers need it, since their forward runs between programs, and so does pycaffe's
// `net.blobs`.
//
// There is one entry for each top. Its values lie in the host's memory, or in that of the program
// that last gave or took them. A name stands for the top that was last written under it, which
// differs from the name's last top only while in-place layers have yet to run. Only a run in
// RunMode::Normal changes running statistics, recurrent states and output files.
class BlobCache {
 public:
  BlobCache(Net& net, NetLoader& loader, SinkWriter& sinks);

  CachedBlob& operator[](int top) { return blobs_[top]; }
  // The top that a name stands for. Throws Error if the net has no such blob.
  int current(const std::string& name) const;
  const std::map<std::string, int>& current_tops() const { return current_; }
  // Replaces a blob with the caller's values. An input or a constant keeps them for later passes.
  void set(const std::string& name, TensorRef values);
  // Whether whole passes may take blobs from the caller. It is the same on all ranks.
  bool takes_blobs() const { return !info_.forward().inputs.empty() || !constants_.empty(); }
  // Grows whenever layers start a new forward run.
  Index generation() const { return generation_; }

  // Gives all blobs the shapes that follow from those of the inputs.
  void reshape();
  // As in Caffe, has each input in the range start from what layers have made of it in place.
  void carry_inputs(LayerRange range);
  // Runs layers forward, on the next batch if they include a data layer. The tops that enter the
  // range must not be stale. All ranks call this together.
  void forward(LayerRange range);
  // Runs the range of `key` on the current batch, and caches the tops that it keeps.
  std::shared_ptr<const CompiledNet> run_range(ProgramKey key, RunMode mode,
                                               std::map<int, TensorRef> gradients = {});

  // Gives the net what has changed in the blobs of host layers, and gives those the net's values.
  void exchange_host_parameters();

  // A pass over the whole net takes the next three calls. prepare() gets the inputs, runs the host
  // layers and completes the key. load_batch() returns the batch's position. begin_pass() returns
  // what to give the program; unless `may_recompute`, nobody will ask for the blobs that this pass
  // does not keep.
  void prepare(ProgramKey& key);
  Index load_batch(const CompiledNet& program);
  std::map<int, TensorRef> begin_pass(const CompiledNet& program, bool may_recompute);
  // If set, begin_pass() calls it last. It is not called for counting passes.
  std::function<void(const ProgramKey&, bool may_recompute)> on_pass;

  // The batches that the feeder and the host's data layers give between mark() and rewind() are
  // then given again.
  void mark();
  void rewind();

  // If set, it gives the inputs of each whole pass.
  std::function<Tensors()> feeder;
  // The place in the list that the feeder's batches come from. The caller keeps it up to date.
  struct FeederPosition {
    Index batches = 0;
    Index length = 0;
    bool is_resumed = false;  // It is a snapshot's, so it holds for a list that is yet to be fed.
  } fed;

 private:
  // Whether the caller has written to a constant, which then stays as an input does.
  bool is_pinned(int top) const { return blobs_[top].is_given && constants_.contains(top); }
  bool is_callers(int top) const { return info_.tops[top].is_input || is_pinned(top); }
  GivenTop form_of(int top) const;

  void take_fed_batch();
  void prepare_counting(ProgramKey& key);
  void invalidate(LayerRange range);
  void run_layers(LayerRange range, RunMode mode);
  void run_host(int layer, HostStep& host);
  void exchange_parameters(int layer, HostStep& host);
  void take_host_parameters(int layer, HostStep& host);
  void describe_given(LayerRange range, ProgramKey& key) const;
  std::map<int, TensorRef> hand_over(const CompiledNet& program);
  std::map<StateKey, Tensor> read_states(const CompiledNet& program) const;
  void execute(const CompiledNet& program, const PassInputs& inputs, RunMode mode);

  Net& net_;
  const NetInfo& info_;
  NetLoader& loader_;
  SinkWriter& sinks_;

  std::vector<CachedBlob> blobs_;  // By top.
  std::map<std::string, int> current_;
  std::set<int> constants_;  // The tops of DummyData that Caffe fills only once.
  Index generation_ = 0;

  ProgramKey batch_;  // Only the size and the fields of the current batch are set.
  Index position_ = 0;
  bool wants_batch_ = false;
  std::shared_ptr<const CompiledNet> batch_holder_;  // The program that the batch was delivered to.
  Recording<Tensors> fed_batches_;
  std::map<int, Recording<std::vector<Tensor>>> host_batches_;  // By layer.

  SavedStatistics statistics_;
  std::map<StateKey, Tensor> states_before_;  // The recurrent states before the last normal run.
};

// Compares bit for bit, so that a NaN equals itself.
bool are_identical(const Tensor& a, const Tensor& b);

}  // namespace lockstep::inline net
