// Writes a run's snapshots in the background, and prunes them.
//
// A snapshot is written whole into the folder `<prefix>.partial`, and then committed: what it would
// replace moves to `<prefix>.earlier`, and its files take their names. The next job finishes a
// commit that a kill has cut short. No file is removed or replaced unless its stamp and checksum
// show that this run wrote it.
#pragma once

#include <future>
#include <map>
#include <optional>
#include <string>

#include "core/progress_tracker.h"
#include "io/lock_file.h"
#include "solver/config.h"
#include "solver/stored_snapshots.h"

namespace lockstep::inline solver {

inline constexpr int kPeriodicSnapshotsKept = 2;

// In host memory.
struct Snapshot {
  AbortDelay abort_delay;
  proto::SolverState state;
  proto::NetParameter weights;
  std::optional<proto::NetParameter> averaged_weights;
  bool is_periodic = false;  // Nobody asked for it, so only the last few such are kept.
};

// For rank 0 alone.
class CheckpointManager {
 public:
  explicit CheckpointManager(const SolverConfig& config);
  ~CheckpointManager() { await_writer(); }

  RunId run() const { return run_; }
  SnapshotPaths paths(int iteration) const { return {prefix_, iteration, is_hdf5()}; }

  // Checks that snapshots can be written, and keeps other jobs from writing them.
  void claim();
  void release() { lock_.reset(); }

  // From here on, the snapshots so far are another run's.
  void start_run();
  // Takes over the run that wrote this state under the prefix, with its snapshots.
  void continue_run(const proto::SolverState& state);

  // Waits for the last one, and returns while this one is being written.
  void save(Snapshot snapshot);
  // These two throw what writing threw. The second waits for it.
  void check();
  void finish();

  // A higher score is better.
  void note_test(int iteration, float score);

 private:
  struct Kept {
    SnapshotPaths paths;
    std::int64_t job_time;  // In its stamp.
    bool is_periodic;
  };

  bool is_hdf5() const { return config_->snapshot_format() == proto::SolverParameter::HDF5; }
  std::filesystem::path staged(const std::filesystem::path& path) const;
  // Forgets the snapshots that are no longer to be kept, and returns them.
  std::vector<Kept> take_surplus();
  // It writes the snapshot, if there is one, and then removes the surplus.
  void start_writer(std::optional<Snapshot> snapshot);
  void await_writer();

  // These run on the writer's thread.
  void write(Snapshot& snapshot) const;
  void stage(Snapshot& snapshot) const;
  void commit() const;
  void prune(const std::vector<Kept>& surplus) const;

  const SolverConfig& config_;
  std::string prefix_;
  std::filesystem::path staging_;
  std::optional<LockFile> lock_;

  RunId run_ = kUnknownRun;
  std::int64_t started_at_ = 0;
  std::map<int, Kept> kept_;  // This run's snapshots, by iteration.
  std::optional<std::pair<int, float>> best_;

  std::unique_ptr<ProgressTracker> writer_;
  std::future<void> writing_;
};

}  // namespace lockstep::inline solver
