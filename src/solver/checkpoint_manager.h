// Saves a run's named tensors as snapshots of any format, finds and loads them again, and prunes
// them.
#pragma once

#include <future>
#include <map>
#include <optional>
#include <string>

#include "core/progress_tracker.h"
#include "io/lock_file.h"
#include "net/net.h"
#include "solver/config.h"
#include "solver/stored_snapshots.h"

namespace lockstep::inline solver {

inline constexpr int kPeriodicSnapshotsKept = 2;

// Only rank 0 reads and writes snapshots, so the hosts need not share a disk.
//
// A snapshot is written whole into the folder `<prefix>.partial`, and then committed: what it would
// replace moves to `<prefix>.earlier`, and its files take their names. The next job finishes a
// commit that a kill has cut short. No file is removed or replaced unless its stamp and checksum
// show that this run wrote it. At most one snapshot is being written at a time.
class CheckpointManager {
 public:
  explicit CheckpointManager(const SolverConfig& config);
  ~CheckpointManager() { await_background(); }

  RunId run() const { return run_; }
  SnapshotPaths paths(int iteration) const {
    return {prefix_, iteration, config_->snapshot_format()};
  }

  // Checks that snapshots can be written, and keeps other jobs from writing them.
  void lock();
  void unlock() { lock_.reset(); }

  // Loads a snapshot's weights into the net, and returns its optimizer's tensors. If it
  // `continues_run`, the snapshots of that run become this one's. Otherwise a new run starts there.
  OptimizerState<StoredTensors> load(const StoredState& stored, Net& net, HistoryForm form,
                                     bool continues_run);

  // Waits for the previous snapshot. A streamed one is on the disk when this returns, and the
  // others are written in the background. A snapshot `is_periodic` if nobody asked for it, and only
  // the last few such are kept.
  void save(Snapshot snapshot, bool is_periodic);
  // Throws what the background thread has thrown, if it has ended.
  void check();
  // Waits for the background thread, and throws what it has thrown.
  void finish();

  // Remembers which snapshot has tested best, so that it is never pruned. A higher score is better,
  // and of equal ones the later.
  void note_test(int iteration, float score);
  // The files of weights of this run's snapshots. With ema_decay, those are the averaged ones.
  std::optional<std::string> best_weights() const;
  std::optional<std::string> newest_weights() const;

 private:
  struct Kept {
    SnapshotPaths paths;
    std::int64_t job_time;  // As its stamp has it.
    bool is_periodic;
  };

  std::string tested_weights(const Kept& kept) const;
  void start_run();
  void continue_run(const proto::SolverState& state);
  void stamp(proto::SolverState& state) const;
  std::filesystem::path staged(const std::filesystem::path& path) const;
  // Forgets the snapshots that are no longer to be kept, and returns them.
  std::vector<Kept> take_surplus();
  // Starts the thread that writes the snapshot, if there is one, and then prunes.
  void start_background(std::optional<SnapshotWriter> writer);
  void await_background();

  // The work on the disk. It changes no member, so the background thread may do it.
  void write(SnapshotWriter& writer) const;
  void stage(SnapshotWriter& writer) const;
  void commit() const;
  void prune(const std::vector<Kept>& surplus) const;

  const SolverConfig& config_;
  std::string prefix_;
  std::filesystem::path staging_;
  std::optional<LockFile> lock_;

  RunId run_ = kUnknownRun;
  std::int64_t started_at_ = 0;
  std::map<int, Kept> kept_;                   // This run's snapshots, by iteration.
  std::optional<std::pair<int, float>> best_;  // The iteration and its score.

  std::unique_ptr<ProgressTracker> background_progress_;
  std::future<void> background_;
};

}  // namespace lockstep::inline solver
