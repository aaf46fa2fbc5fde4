// The names that this host goes by.
#pragma once

#include <vector>

#include "core/shell.h"
#include "distributed/cores.h"
#include "launcher/hosts.h"

namespace lockstep::launcher {

// Returns this host's names and addresses, and the names in `hosts` that refer to it. Asks a name
// server only if `may_resolve` is set.
Args names_of_this_host(const std::vector<ClusterHost>& hosts, bool may_resolve);

}  // namespace lockstep::launcher
