// Reads the batches of a net's data layers ahead, and delivers them to its programs.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "net/label_readers.h"
#include "net/net.h"
#include "net/rewindable_prefetcher.h"

namespace lockstep::inline net {

// All data layers of a net follow one cursor, which counts the samples of all ranks. So the cursor
// is all that a snapshot needs, and a run can go on with any number of ranks. The threads that read
// start with the first batch, and stop whenever the cursor jumps.
class NetLoader {
 public:
  explicit NetLoader(Net& net);
  NetLoader(const NetLoader&) = delete;
  NetLoader& operator=(const NetLoader&) = delete;
  ~NetLoader() { net_.before_relabeling = nullptr; }

  const BatchCursor& cursor() const { return cursor_; }
  void seek(Index position);

  // Sets the fields of `key` for the next batch, which may be short or have images of another size.
  void describe_next(ProgramKey& key);
  // The file and line of a data layer's next sample, for error messages.
  std::string next_sample(int layer);
  // Enqueues the copy of the next batch into the program's memory, and returns the batch's
  // position.
  Index deliver(const CompiledNet& program);

  // The batches that are delivered between mark() and rewind() are then delivered again.
  void mark();
  void rewind();

  // Gives a MemoryData layer the samples of all ranks, and starts at their first. If a resumed
  // snapshot had the same samples, it goes on at the snapshot's place instead.
  void set_arrays(const std::string& layer, Tensor data, Tensor labels);
  // By the name of a MemoryData layer.
  using Checksums = std::map<std::string, std::uint32_t>;
  const Checksums& arrays_checksums() const { return checksums_; }
  void resume_arrays(Checksums of_snapshot) { resumed_checksums_ = std::move(of_snapshot); }

  // If set, it runs each step in which a pass takes samples. Such a step may fail on one rank
  // alone, so it comes before the pass changes anything.
  std::function<void(const std::function<void()>& step)> input_guard;
  void take_input(const std::function<void()>& step) const {
    input_guard ? input_guard(step) : step();
  }
  // Under an input guard, throws Error if a layer would refuse one of these values of a top.
  void check_labels(TopId top, std::span<const float> values) const;

  // How long this rank's device has waited for samples so far.
  double starved_seconds() const { return stats_.starved_seconds; }
  // Logs the samples that were skipped since the last call, and returns how many there were in all.
  // All ranks call this together.
  Index report_skipped();
  // Reads all samples of all data sets, and returns a line for each bad one. `observe` gets this
  // rank's part of those that can be read. All ranks call this together.
  using SampleObserver = std::function<void(int layer, const Sample&)>;
  std::vector<std::string> find_bad_samples(const SampleObserver& observe = nullptr);

 private:
  void start();
  void stop() { prefetchers_.clear(); }
  RewindablePrefetcher& prefetcher_of(int layer) {
    return prefetchers_.at(info_.datasets.at(layer).paired.front());
  }
  std::map<int, Fields> unusual_fields();
  // Under an input guard, waits for the next batch and checks its labels.
  void check_next_batch();
  void check_labels(TopId top, const LabelReader& reader, const DataLoader::Batch& batch) const;
  // Delivers the batch of this layer, and of those that it is paired with.
  void deliver_paired(const CompiledNet& program, int layer);
  // Like at(), but it makes the place only after a fault, since it runs on every pass.
  template <class Body>
  decltype(auto) in_layer(int layer, Body body) const;

  Net& net_;
  const NetInfo& info_;
  BatchCursor cursor_;
  BatchCursor mark_;
  LabelReaders label_readers_;
  LoaderStats stats_;
  // By layer. Paired layers share the prefetcher of the first.
  std::map<int, RewindablePrefetcher> prefetchers_;
  std::vector<float*> destinations_;
  Checksums checksums_;
  Checksums resumed_checksums_;  // Only until the first pass.
  std::set<std::string> reported_;
  Index skipped_ = 0;
};

}  // namespace lockstep::inline net
