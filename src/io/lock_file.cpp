#include "io/lock_file.h"

#include <glog/logging.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <thread>

#include "core/error.h"
#include "core/progress_tracker.h"
#include "io/file.h"

namespace lockstep::inline io {

LockFile::LockFile(std::string path, const std::string& owner) : path_(std::move(path)) {
  using namespace std::chrono_literals;
  // The ranks of a job that was killed outlive their mpirun by a moment.
  for (auto waited = 0ms; !try_to_lock(); waited += 100ms) {
    if (waited > 3s) fail("{} holds {}.", read_file(path_, "lock", 1 << 20), path_);
    const BlockingScope wait(WaitReason::File, path_);
    std::this_thread::sleep_for(100ms);
  }
  if (ftruncate(fileno(file_.get()), 0) == 0) std::fputs(owner.c_str(), file_.get());
  std::fflush(file_.get());
}

bool LockFile::try_to_lock() {
  file_.reset(std::fopen(path_.c_str(), "ae"));
  if (!file_) fail("cannot write {}: {}.", path_, std::strerror(errno));
  if (flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return false;
    PLOG(WARNING) << "Nothing keeps a second job away, since " << path_ << " cannot be locked";
    return true;
  }
  // The last holder may have removed the file between our opening and locking it.
  return is_held();
}

bool LockFile::is_held() const {
  struct stat held {};
  struct stat named {};
  return fstat(fileno(file_.get()), &held) == 0 && stat(path_.c_str(), &named) == 0 &&
         held.st_ino == named.st_ino;
}

}  // namespace lockstep::inline io
