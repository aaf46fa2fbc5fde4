// Claims on GPUs, which keep --free from picking one that another launcher's job is about to use.
#pragma once

#include <list>
#include <string>

#include "launcher/process.h"

namespace lockstep::launcher {

// A claim is a socket that is bound to the GPU's UUID in Linux's abstract namespace. All users
// share that namespace, it has no files, and the kernel frees a name when its process ends.
class GpuClaims {
 public:
  // Claims the first `count` of this host's `uuids` that nobody has claimed, and returns them.
  Args claim(const Args& uuids, int count);
  // Does the same on another host, where `holder` must run hold_claims.
  Args claim_through(const ChildCommand& holder, std::chrono::seconds timeout);

 private:
  std::list<Descriptor> sockets_;
  std::list<Coprocess> holders_;
};

// Returns what GpuClaims::claim would, but claims nothing.
Args unclaimed_gpus(const Args& uuids, int count);

// Claims GPUs for a launcher on another host, prints which, and returns when standard input ends.
void hold_claims(const Args& uuids, int count);

}  // namespace lockstep::launcher
