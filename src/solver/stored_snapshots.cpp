#include "solver/stored_snapshots.h"

#include <glog/logging.h>

#include <fstream>
#include <regex>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "io/file.h"

namespace lockstep::inline solver {
namespace {

namespace fs = std::filesystem;

// Snapshots that were copied without `<prefix>.latest`, or are left after the last run's were
// removed, go by the time in their stamps.
RunId run_that_wrote_last(const std::string& prefix, const std::vector<ListedSnapshot>& all) {
  const std::optional<LatestSnapshot> latest = LatestSnapshot::read(latest_snapshot_file(prefix));
  const auto is_of_latest_run = [&](const ListedSnapshot& snapshot) {
    return snapshot.stamp.run == latest->run ||
           (snapshot.stamp.run == kUnknownRun &&
            snapshot.paths.state == latest->paths(prefix).state);
  };
  if (latest && std::ranges::any_of(all, is_of_latest_run)) return latest->run;
  const auto time_of = [](const ListedSnapshot& snapshot) { return snapshot.stamp.time; };
  return std::ranges::max(all, {}, time_of).stamp.run;
}

}  // namespace

SnapshotPaths::SnapshotPaths(const std::string& prefix, int iteration, bool is_hdf5) {
  const auto path = [&](const char* kind) {
    return fmt::format("{}_iter_{}{}{}", prefix, iteration, kind, is_hdf5 ? ".h5" : "");
  };
  weights = path(".caffemodel");
  averaged_weights = path("_ema.caffemodel");
  state = path(".solverstate");
}

StoredState StoredState::read(const std::string& path) {
  StoredState stored{path, read_solverstate(path)};
  const std::string weights = stored.weights_path();
  if (!stored.state.has_weights_checksum()) {
    read_caffemodel(weights);
  } else if (file_checksum(weights, "weights file") != stored.state.weights_checksum()) {
    fail(
        "{} is damaged, or is not the file that was written with {}. Use an earlier snapshot, or "
        "start a new run from it with --weights.",
        weights, path);
  }
  return stored;
}

std::string StoredState::weights_path() const {
  const fs::path recorded = state.learned_net();
  const fs::path beside = fs::path(path).parent_path() / recorded.filename();
  std::error_code unknown;
  return fs::exists(beside, unknown) ? beside : recorded;
}

std::optional<LatestSnapshot> LatestSnapshot::read(const fs::path& path) {
  LatestSnapshot latest;
  std::string format;
  if (!(std::ifstream(path) >> std::hex >> latest.run >> std::dec >> latest.iteration >> format))
    return std::nullopt;
  latest.is_hdf5 = format == "HDF5";
  return latest;
}

void LatestSnapshot::write(const fs::path& path) const {
  write_file(path,
             fmt::format("{:016x} {} {}\n", run, iteration, is_hdf5 ? "HDF5" : "BINARYPROTO"));
}

std::vector<ListedSnapshot> list_snapshots(const std::string& prefix) {
  const std::regex form(R"(_iter_(0|[1-9]\d*)\.(solverstate|caffemodel)(\.h5)?)");
  const std::string start = fs::path(prefix).filename();
  const fs::path folder = fs::absolute(prefix).parent_path();
  std::set<std::pair<int, bool>, std::greater<>> found;
  std::error_code error;
  for (const fs::path& file : fs::directory_iterator(folder, error)) {
    const std::string name = file.filename();
    std::smatch match;
    if (!name.starts_with(start) ||
        !std::regex_match(name.begin() + std::ssize(start), name.end(), match, form))
      continue;
    if (const auto iteration = to_integer(match.str(1)))
      found.emplace(*iteration, match[3].matched);
  }
  if (error && error != std::errc::no_such_file_or_directory)
    fail("cannot list {}: {}. Check its permissions.", folder.string(), error.message());

  std::vector<ListedSnapshot> all;
  for (const auto& [iteration, is_hdf5] : found) {
    const SnapshotPaths paths(prefix, iteration, is_hdf5);
    all.push_back({iteration, paths, read_stamp(paths.state)});
  }
  return all;
}

std::optional<StoredState> find_snapshot_to_resume(const std::string& prefix,
                                                   const std::vector<std::string>& given_weights) {
  std::vector<ListedSnapshot> all = list_snapshots(prefix);
  std::erase_if(all, [&](const ListedSnapshot& snapshot) {
    std::error_code unknown;
    return !fs::exists(snapshot.paths.state, unknown) &&
           std::ranges::any_of(given_weights, [&](const std::string& given) {
             return fs::equivalent(given, snapshot.paths.weights, unknown);
           });
  });
  if (all.empty()) return std::nullopt;

  const RunId run = run_that_wrote_last(prefix, all);
  std::string first_problem;
  for (const ListedSnapshot& snapshot : all) {
    // One without a stamp is from Caffe or release 0.1, or else damaged.
    if (snapshot.stamp.run != run && snapshot.stamp.run != kUnknownRun) continue;
    try {
      StoredState stored = StoredState::read(snapshot.paths.state);
      if (stored.state.run() == run) return stored;
    } catch (const Error& error) {
      LOG(WARNING) << "Passing over the snapshot " << snapshot.paths.state << ": " << error.what();
      if (first_problem.empty()) first_problem = error.what();
    }
  }
  fail(
      "--resume finds snapshots under {}, but none of the run that wrote last can be used. Restore "
      "its files, name a snapshot with --snapshot, or leave --resume out to start a new run. {}",
      prefix, first_problem.empty() ? "" : "The newest: " + first_problem);
}

}  // namespace lockstep::inline solver
