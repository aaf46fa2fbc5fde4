// The snapshots of one prefix: writing them in the background, finding them, and thinning them out.
#pragma once

#include <future>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/vitals.h"
#include "formats/lock_file.h"
#include "solver/config.h"

namespace lockstep {

// In host memory.
struct Snapshot {
  Errand errand;
  proto::SolverState state;
  proto::NetParameter weights;
  std::optional<proto::NetParameter> averaged_weights;
};

struct StoredState {
  std::string path;
  proto::SolverState state;

  // The file beside the state comes first, so that a snapshot can be moved.
  std::string weights_path() const;
  // Whether that is still the file that was written with the state.
  bool has_own_weights() const;
};

// For rank 0 alone.
class Shelf {
 public:
  explicit Shelf(const SolverConfig& config);
  ~Shelf() { await_writer(); }

  std::string state_path(int iteration) const { return path(iteration, ".solverstate"); }

  // Checks that snapshots can be written, and keeps other jobs from writing them.
  void claim();
  void release() { lock_.reset(); }
  // Passes over damaged ones with a warning.
  std::optional<StoredState> newest_complete() const;
  void warn_of_earlier_run() const;
  // Takes over the snapshots that the resumed run was keeping.
  void inherit(const proto::SolverState& state);

  // Waits for the last one, and returns while this one is being written.
  void put(Snapshot snapshot);
  // These two throw what writing threw. The second waits for it.
  void check();
  void finish();

  // A higher score is better.
  void note_test(int iteration, float score);

 private:
  std::string path(int iteration, std::string_view kind) const;
  std::multimap<int, std::string, std::greater<>> stored_states() const;
  void write(Snapshot snapshot) const;
  void await_writer();
  void thin_out();

  const SolverConfig& config_;
  std::filesystem::path prefix_;
  std::optional<LockFile> lock_;
  std::set<int> own_;  // The iterations of those that this run wrote, and still has.
  std::optional<std::pair<int, float>> best_;
  std::unique_ptr<Vitals> writer_;
  std::future<void> writing_;
};

}  // namespace lockstep
