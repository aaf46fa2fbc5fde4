#include "solver/stored_snapshots.h"

#include <glog/logging.h>

#include <fstream>
#include <regex>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "formats/caffe/snapshot_files.h"
#include "formats/safetensors_snapshots.h"
#include "io/file.h"

namespace lockstep::inline solver {
namespace {

namespace fs = std::filesystem;

constexpr std::array kFormats{proto::SolverParameter::BINARYPROTO, proto::SolverParameter::HDF5,
                              proto::SolverParameter::SAFETENSORS};

bool is_safetensors_state(const std::string& path) { return path.ends_with(".safetensors"); }

bool has_possible_counters(const proto::SolverState& state) {
  // No run gets this far, and counting on from here cannot overflow.
  constexpr Index kLastPosition = Index{1} << 56;
  const auto is_reachable = [](Index position) {
    return position >= 0 && position <= kLastPosition;
  };
  return state.iter() >= 0 && state.current_step() >= 0 && state.skipped_updates() >= 0 &&
         state.skipped_updates() <= state.iter() && is_reachable(state.position()) &&
         std::ranges::all_of(state.test_position(), is_reachable);
}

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

StoredState StoredState::read(const std::string& path) {
  StoredState stored{is_safetensors_state(path) ? SolverStateFile{read_safetensors_header(path)}
                                                : open_solverstate(path),
                     path};
  if (!has_possible_counters(stored.header))
    fail("{}: the file is damaged. Resume from an earlier snapshot.", path);
  const std::string weights = stored.weights_path();
  if (!stored.header.has_weights_checksum()) {
    open_caffemodel(weights);
  } else if (file_checksum(weights, "weights file") != stored.header.weights_checksum()) {
    fail(
        "{} is damaged, or is not the file that was written with {}. Use an earlier snapshot, or "
        "start a new run from it with --weights.",
        weights, path);
  }
  return stored;
}

Index StoredState::held_bytes() const {
  std::size_t bytes = header.ByteSizeLong();
  for (const auto* blobs : {&history, &average}) {
    for (const StoredBlob& blob : *blobs) bytes += blob.tensor.values.size() * sizeof(float);
  }
  return static_cast<Index>(bytes);
}

std::string StoredState::weights_list() const {
  std::string base;
  for (const auto& file : header.base()) base += file.path() + ",";
  return base + weights_path();
}

std::string StoredState::weights_path() const {
  const fs::path recorded = header.learned_net();
  const fs::path beside = fs::path(path).parent_path() / recorded.filename();
  std::error_code unknown;
  return fs::exists(beside, unknown) ? beside : recorded;
}

OptimizerState<StoredTensors> StoredState::open(const NamedWeights& weights,
                                                HistoryForm form) const {
  return is_safetensors_state(path) ? open_safetensors_state(path, form.count)
                                    : name_blobs(*this, weights, form);
}

std::optional<StoredState> broadcast_header(ProcessGroup& world, std::optional<StoredState> found) {
  const std::string path = world.all_gather(found ? found->path : "")[0];
  if (path.empty()) return std::nullopt;
  const std::string header = world.all_gather(found ? found->header.SerializeAsString() : "")[0];
  if (!found) CHECK(found.emplace(StoredState{{}, path}).header.ParseFromString(header));
  return found;
}

SnapshotStamp read_stamp(const std::string& path) {
  try {
    if (std::error_code unknown; !fs::is_regular_file(path, unknown)) return {};
    return is_safetensors_state(path) ? read_safetensors_stamp(path) : read_solverstate_stamp(path);
  } catch (const Error&) {
    return {};
  }
}

std::optional<LatestSnapshot> LatestSnapshot::read(const fs::path& path) {
  LatestSnapshot latest;
  std::string format;
  if (!(std::ifstream(path) >> std::hex >> latest.run >> std::dec >> latest.iteration >> format))
    return std::nullopt;
  proto::SolverParameter::SnapshotFormat_Parse(format, &latest.format);
  return latest;
}

void LatestSnapshot::write(const fs::path& path) const {
  write_file(path, fmt::format("{:016x} {} {}\n", run, iteration,
                               proto::SolverParameter::SnapshotFormat_Name(format)));
}

std::vector<ListedSnapshot> list_snapshots(const std::string& prefix) {
  const std::regex form(R"(_iter_(0|[1-9]\d*)\..*)");
  const std::string start = fs::path(prefix).filename();
  const fs::path folder = fs::absolute(prefix).parent_path();
  std::set<std::pair<int, SnapshotFormat>, std::greater<>> found;
  std::error_code error;
  for (const fs::path& file : fs::directory_iterator(folder, error)) {
    const std::string name = file.filename();
    std::smatch match;
    if (!name.starts_with(start) ||
        !std::regex_match(name.begin() + std::ssize(start), name.end(), match, form))
      continue;
    const std::optional<int> iteration = to_integer(match.str(1));
    if (!iteration) continue;
    for (const SnapshotFormat format : kFormats) {
      const SnapshotPaths names(start, *iteration, format);
      if (name == names.weights || name == names.state) found.emplace(*iteration, format);
    }
  }
  if (error && error != std::errc::no_such_file_or_directory)
    fail("cannot list {}: {}. Check its permissions.", folder.string(), error.message());

  std::vector<ListedSnapshot> all;
  for (const auto& [iteration, format] : found) {
    const SnapshotPaths paths(prefix, iteration, format);
    all.push_back({iteration, paths, read_stamp(paths.state)});
  }
  return all;
}

std::optional<StoredState> find_snapshot_to_resume(const std::string& prefix,
                                                   const std::vector<std::string>& given_weights) {
  std::vector<ListedSnapshot> all = list_snapshots(prefix);
  std::error_code unknown;
  const auto has_state = [&](int iteration, SnapshotFormat format) {
    return fs::exists(SnapshotPaths(prefix, iteration, format).state, unknown);
  };
  // Weights without a state are no damaged snapshot if they were given to start from, or if they
  // are the export of a snapshot in another format.
  std::erase_if(all, [&](const ListedSnapshot& snapshot) {
    const auto is_these_weights = [&](const std::string& given) {
      return fs::equivalent(given, snapshot.paths.weights, unknown);
    };
    return !has_state(snapshot.iteration, snapshot.paths.format) &&
           (std::ranges::any_of(given_weights, is_these_weights) ||
            std::ranges::any_of(kFormats, std::bind_front(has_state, snapshot.iteration)));
  });
  if (all.empty()) return std::nullopt;

  const RunId run = run_that_wrote_last(prefix, all);
  std::string first_problem;
  for (const ListedSnapshot& snapshot : all) {
    // A snapshot without a stamp is from Caffe or release 0.1, or else damaged.
    if (snapshot.stamp.run != run && snapshot.stamp.run != kUnknownRun) continue;
    try {
      StoredState stored = StoredState::read(snapshot.paths.state);
      if (stored.header.run() == run) return stored;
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
