// Copies of an output folder as it was before a rerun removed parts from it.
#pragma once

#include "predictor/part_files.h"

namespace lockstep::predictor {

// Each backup is an output folder in its own right, under OUTPUT/.backups, and is made of hard
// links where the file system has them. It appears whole or not at all, and stays until a job
// completes. So however often reruns are killed, every finished row is in the output or in a
// backup.
class Backups {
 public:
  // The folder `drafts` is on the file system of `output`, and the next job empties it.
  Backups(std::filesystem::path output, std::filesystem::path drafts, const RowFormat& format)
      : output_(std::move(output)), drafts_(std::move(drafts)), format_(format) {}

  std::filesystem::path path() const { return output_ / ".backups"; }
  // The parts of all backups.
  std::vector<PartFiles> parts() const;

  // Backs up these files of the output folder, and skips the missing ones.
  void add(const std::vector<std::filesystem::path>& files) const;
  // Removes the backups once the job is complete, with two exceptions. If the output has dropped
  // many of a backup's rows, the rerun may have been a mistake, so that backup moves beside the
  // output folder. If more inputs have `failed` now than in a backup, it stays for the next rerun,
  // since those inputs may come back.
  void release(Index failed) const;

 private:
  std::vector<std::filesystem::path> list() const;
  std::filesystem::path move_beside_output(const std::filesystem::path& backup) const;

  std::filesystem::path output_;
  std::filesystem::path drafts_;
  const RowFormat& format_;
};

}  // namespace lockstep::predictor
